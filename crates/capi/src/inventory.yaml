# The kind in which clusterctl, too, records what is installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providers.clusterctl.cluster.x-k8s.io
spec:
  group: clusterctl.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Provider, listKind: ProviderList, plural: providers, singular: provider, categories: [cluster-api]}
  versions:
    - name: v1alpha3
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Type, type: string, jsonPath: .type}
        - {name: Provider, type: string, jsonPath: .providerName}
        - {name: Version, type: string, jsonPath: .version}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            providerName: {type: string}
            type: {type: string}
            version: {type: string}
            watchedNamespace: {type: string}
