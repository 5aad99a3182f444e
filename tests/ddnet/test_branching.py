import torch
from transformers import DynamicCache

from deconfound.ddnet.branching import make_branching


def test_it_holds_what_the_plain_cache_holds_as_rows_branch_swap_and_end():
    torch.manual_seed(0)
    plain, branching = DynamicCache(), DynamicCache()
    read = torch.randn(3, 2, 5, 4), torch.randn(3, 2, 5, 6)
    for cache in (plain, branching):
        cache.update(*read, 0)
    steps = [[0, 0, 1, 2], [0, 1, 1, 2, 2, 3], [2, 0, 0, 4, 3, 5], [1, 0, 2], [2, 1, 0, 0], [3]]
    make_branching(branching, len(steps))
    assert type(branching.layers[0]) is not type(plain.layers[0])
    for parents in steps:
        added = torch.randn(len(parents), 2, 1, 4), torch.randn(len(parents), 2, 1, 6)
        for cache in (plain, branching):
            cache.reorder_cache(torch.tensor(parents))
        torch.testing.assert_close(branching.update(*added, 0), plain.update(*added, 0))
        assert branching.get_seq_length() == plain.get_seq_length()
