# A cluster for KubeRay 1.7, with GPU workers that scale from zero. Read docs/clusters.md, build
# the Dockerfile, fill in every CHANGE-ME, then:
#
#   kubectl create secret generic hub --from-file=token=$HOME/.cache/huggingface/token  # if gated
#   kubectl apply -f kuberay.yaml
#   kubectl port-forward service/deconfound-head-svc 8265:8265
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: deconfound
spec:
  rayVersion: 2.61.0  # as in dist/constraints.txt
  # KubeRay makes the token, in a secret with the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
  headGroupSpec:
    # No CPUs are offered to Ray, so the head is left to the jobs' drivers.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        # May read and write the bucket. KubeRay adds the autoscaler's rights to it.
        serviceAccountName: &account CHANGE-ME
        containers:
          - name: head
            image: &image CHANGE-ME/deconfound:0.2.0
            env:
              - &workspace {name: DECONFOUND_WORKSPACE, value: "s3://CHANGE-ME/workspace"}
              - &token
                name: HF_TOKEN
                valueFrom: {secretKeyRef: {name: hub, key: token, optional: true}}
              - {name: MLFLOW_TRACKING_URI, value: "http://CHANGE-ME:5000"}
            resources:
              requests: &head {cpu: 4, memory: 24Gi}
              limits: *head
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: *account
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              env: [*workspace, *token]
              resources:
                # The disk holds the models' downloads.
                requests: &worker {cpu: 7, memory: 52Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: 1}
                limits: *worker
