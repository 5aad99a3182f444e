"""Jobs on drawn clips with sound, for tiny models of the papers' other systems."""

from testbed.sound_clips import write_table


def sound_job(folder, tiny, asked, shuffled="", clips=108):
    table = write_table(folder, clips, asked, shuffled, side=32)
    return {
        "method": "dcvc",
        "data": {"train": table, "val_fraction": 0.33},
        "calibrator": {"encoder": tiny("bert"), "freeze_encoder": True},
        "train": {"epochs": 1, "holdout": 0.2},
        "vcda": {"rounds": 0},
        "evaluate": {"draws": 2, "text_only": False, "shortcuts": False},
    }


def system(tiny, model, video_encoder, **more):
    encoders = {"video_encoder": tiny(video_encoder), "audio_encoder": tiny("wav2vec2")}
    budget = {"spans": 2, "epochs": 14, "batch_size": 8, "learning_rate": 5e-3}
    return {"model": tiny(model), **encoders, **budget, **more}
