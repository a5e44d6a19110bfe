# A cluster in EC2, with the credentials that `aws` would use. Look at `skeg plan -f FILE`, then `skeg apply -f FILE`.
apiVersion: skeg.dev/v1alpha1
kind: Cluster
metadata:
  name: $NAME
spec:
  version: $VERSION
  provider:
    aws:
      region: eu-central-1
      # profile: production
      ## Without these, the cluster gets a VPC of its own in three zones.
      # subnets: [subnet-0123abcd, subnet-4567abcd]
      ## Who may reach SSH and the API.
      # allowFrom: [192.0.2.0/24]
      ## The rights of the two add-ons below.
      # controlPlaneInstanceProfile: kubernetes-controllers
  controlPlane:
    ## Three outlive the loss of one.
    replicas: 3
    machine: {type: t3.medium}
  workers:
    - name: general
      replicas: 2
      machine: {type: m6i.large, diskGiB: 80}
      # upgradeBy: replacement
  ## Load balancers for Services, and volumes.
  # addons: [{name: aws-cloud-controller}, {name: aws-ebs-csi}]
