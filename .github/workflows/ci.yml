name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # a fresh install each week, since unpinned dependencies move
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
      pages: read
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"] # NumPy 2.4 and 2.5
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - id: pages
        if: github.event_name == 'push' && vars.PUBLISH_BOOK == 'true'
        uses: actions/configure-pages@v6
      - run: bash .ci/run
        env:
          SITE_URL: ${{ steps.pages.outputs.base_url }}
          REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
      - if: matrix.python == '3.13'
        uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  installs:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - name: Make room for two environments with CUDA's libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: make test-installs PYTHONS=python3

  versions:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        set: [newest, floors, colab] # the Makefile says what each holds
    steps:
      - name: Make room for CUDA's libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.11
            3.13
      - run: python3 -m pip install uv
      - run: make test-on-${{ matrix.set }} PYTHON=python3

  # To publish: set the Pages source to GitHub Actions, and the repository variable PUBLISH_BOOK to true.
  publish:
    if: github.event_name == 'push' && vars.PUBLISH_BOOK == 'true'
    needs: test
    runs-on: ubuntu-latest
    concurrency: publish
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
      - uses: actions/download-artifact@v8
        with:
          name: github-pages
      - name: Put the notebooks on a branch, since Colab cannot open them from the site
        env:
          REMOTE: https://x-access-token:${{ github.token }}@github.com/${{ github.repository }}
        run: |
          tar --extract --file artifact.tar ./kernelbook-notebooks.zip
          unzip -q kernelbook-notebooks.zip
          cd kernelbook-notebooks
          git init --quiet
          git add ./*.ipynb
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --quiet --message "Notebooks built from $GITHUB_SHA"
          git push --force "$REMOTE" HEAD:refs/heads/colab-notebooks
