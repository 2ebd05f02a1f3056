# Setting the variable WARREN_STACKS enables everything after `check`: see docs/environments.md.
name: Pull request
on: pull_request

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  # Needs no secret and no broker, so it runs for forks too.
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(vars.WARREN_STACKS || '["dev"]') }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - run: npm ci
      - run: npx warren check --stack "$STACK"
        env:
          STACK: ${{ matrix.stack }}

  preview:
    if: >-
      vars.WARREN_STACKS != ''
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.event.pull_request.user.login != 'dependabot[bot]'
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(vars.WARREN_STACKS || '["dev"]') }}
    uses: ./.github/workflows/stack.yml
    secrets: inherit
    with:
      environment: ${{ matrix.stack }}-preview
      stack: ${{ matrix.stack }}
      command: npx warren preview --stack "$STACK" --save previews

  comment:
    needs: preview
    if: ${{ !cancelled() && needs.preview.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - run: npm ci
      - uses: actions/download-artifact@v8
        with:
          pattern: preview-*
          merge-multiple: true
          path: previews
      - run: npx warren comment "$PULL_REQUEST" --stacks "$STACKS" --from previews
        env:
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          STACKS: ${{ join(fromJSON(vars.WARREN_STACKS), ',') }}
          GITHUB_TOKEN: ${{ github.token }}
