# One study as a KubeRay job. Replace each word in capitals. See docs/cluster.md.
# The operator makes the cluster's token. Nothing is exposed outside Kubernetes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: manymaps
spec:
  entrypoint: manymaps run /study/study.toml --out s3://BUCKET/PREFIX --address auto
  backoffLimit: 5 # each new attempt resumes from OUT
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true # without it, the cluster stays at `replicas`
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # it schedules and commits, so keep it off spot machines
      template:
        spec:
          serviceAccountName: SERVICE_ACCOUNT # whose role can read and write OUT
          containers:
            - name: head
              image: REGISTRY/manymaps:0.2.0
              env:
                - { name: AWS_DEFAULT_REGION, value: REGION }
                - { name: MLFLOW_TRACKING_URI, value: MLFLOW_SERVER }
              resources:
                requests: { cpu: "2", memory: 8Gi }
                limits: { memory: 8Gi }
              volumeMounts:
                - { name: study, mountPath: /study, readOnly: true }
          volumes:
            - name: study # the study file and its inputs; workers need neither
              persistentVolumeClaim: { claimName: STUDY_CLAIM }
    workerGroupSpecs:
      - groupName: chains
        replicas: 4
        minReplicas: 0
        maxReplicas: 64
        rayStartParams:
          num-cpus: "8"
        template:
          spec:
            serviceAccountName: SERVICE_ACCOUNT
            containers:
              - name: worker
                image: REGISTRY/manymaps:0.2.0
                env:
                  - { name: AWS_DEFAULT_REGION, value: REGION }
                resources:
                  requests: { cpu: "8", memory: 14Gi }
                  limits: { memory: 14Gi }
