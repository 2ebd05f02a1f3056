name: Set up Warren
description: Installs the project and Pulumi, and configures SSH for remote Docker hosts
inputs:
  ssh-key:
    description: A private key for the stack's Docker hosts
  ssh-known-hosts:
    description: Their lines of known_hosts
runs:
  using: composite
  steps:
    - uses: actions/setup-node@v7
      with:
        node-version: 26
        cache: npm
    - run: npm ci
      shell: bash
    - id: sdk
      run: node -p '"version=" + require("@pulumi/pulumi/package.json").version' >>"$GITHUB_OUTPUT"
      shell: bash
    # With no command, this only installs the CLI.
    - uses: pulumi/actions@v7
      with:
        pulumi-version: ${{ steps.sdk.outputs.version }}
    - if: inputs.ssh-key != ''
      uses: webfactory/ssh-agent@v0.10.0
      with:
        ssh-private-key: ${{ inputs.ssh-key }}
    - if: inputs.ssh-known-hosts != ''
      run: mkdir -p ~/.ssh && printenv KNOWN_HOSTS >>~/.ssh/known_hosts
      shell: bash
      env:
        KNOWN_HOSTS: ${{ inputs.ssh-known-hosts }}
