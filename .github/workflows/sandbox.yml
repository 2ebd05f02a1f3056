# A broker for each pull request. Setting the variable WARREN_SANDBOX_LIKE enables it.
name: Sandbox
on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

permissions:
  contents: read

# An update is never cancelled, and the destroy waits for it.
concurrency:
  group: sandbox-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  up:
    if: >-
      vars.WARREN_SANDBOX_LIKE != ''
      && github.event.action != 'closed'
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
    uses: ./.github/workflows/stack.yml
    secrets: inherit
    with:
      environment: sandbox
      stack: ${{ vars.WARREN_SANDBOX_LIKE }}
      command: npx warren sandbox up "$PULL_REQUEST" --like "$STACK" --host "$SANDBOX_HOST"

  down:
    if: >-
      vars.WARREN_SANDBOX_LIKE != ''
      && github.event.action == 'closed'
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
    uses: ./.github/workflows/stack.yml
    secrets: inherit
    with:
      environment: sandbox
      stack: ${{ vars.WARREN_SANDBOX_LIKE }}
      command: npx warren sandbox down "$PULL_REQUEST"
      # The pull request's own branch may be broken, or gone.
      ref: ${{ github.event.repository.default_branch }}
