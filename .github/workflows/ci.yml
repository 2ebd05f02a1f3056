name: CI
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # The upgrade tests build an earlier release from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - name: Install the programs that the tests run
        run: |
          sudo apt-get update
          sudo apt-get install --yes php-cli php-amqplib python3-pika openssh-server nftables prometheus prometheus-alertmanager
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$HOME/go/bin" >>"$GITHUB_PATH"
      # The tests of remote hosts create network namespaces.
      - run: sudo env "PATH=$PATH" .ci/run
