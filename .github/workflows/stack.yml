# Runs one command with one environment's secrets. The other workflows decide when.
name: Stack
on:
  workflow_call:
    inputs:
      environment:
        description: The GitHub environment that holds the secrets
        type: string
        required: true
      stack:
        description: Available to the command as $STACK
        type: string
        required: true
      command:
        description: A fixed shell command; never text from an event
        type: string
        required: true
      ref:
        description: What to check out, if not the event's commit
        type: string
        default: ""

permissions:
  contents: read

jobs:
  run:
    name: ${{ inputs.stack }}
    runs-on: ${{ vars.WARREN_RUNNER || 'ubuntu-latest' }}
    environment: ${{ inputs.environment }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.ref }}
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          ssh-key: ${{ secrets.SSH_PRIVATE_KEY }}
          ssh-known-hosts: ${{ vars.SSH_KNOWN_HOSTS }}
      - run: bash -c "$COMMAND"
        env:
          COMMAND: ${{ inputs.command }}
          STACK: ${{ inputs.stack }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          SANDBOX_HOST: ${{ vars.WARREN_SANDBOX_HOST }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: preview-${{ inputs.environment }}
          path: previews
          if-no-files-found: ignore
          overwrite: true
          retention-days: 1
