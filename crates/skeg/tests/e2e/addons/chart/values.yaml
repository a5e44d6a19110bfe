greeting: hello
token: ""
claim: true
