resources: [../base]
namePrefix: our-
