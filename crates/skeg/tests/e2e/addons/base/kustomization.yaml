configMapGenerator:
  - {name: settings, literals: [colour=red], options: {disableNameSuffixHash: true}}
