# Gates pull requests, and runs a nightly whose history outlives the runners. Copy it to
# .github/workflows/abtrial.yaml, and set
#   the secret ANTHROPIC_API_KEY, and for alerts ABTRIAL_WEBHOOK_URL;
#   the variable ABTRIAL_SOURCE: what pip should install, such as a wheel or git+URL@COMMIT;
#   the variable ABTRIAL_MIRROR, such as s3://BUCKET/abtrial, with the variable AWS_REGION and
#   the secrets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
name: abtrial

on:
  pull_request:
    # The experiments, and all that their variants are made of.
    paths:
      - experiments/**
      - seeds/**
      - rubrics/**
      - plugin/**
      - plugins/**
      - skills/**
      - hooks/**
      - .claude/**
      - .claude-plugin/**
      - CLAUDE.md
      - AGENTS.md
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: abtrial-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  ABTRIAL_DATA: abtrial-data
  EXPERIMENT: experiments/skill-topology
  SOURCE: ${{ vars.ABTRIAL_SOURCE }}
  MIRROR: ${{ vars.ABTRIAL_MIRROR }}
  AWS_REGION: ${{ vars.AWS_REGION }}
  DO_NOT_TRACK: "1"

jobs:
  gate:
    # A fork gets no secrets. Keep it so: an experiment can run anything on the runner.
    if: ${{ github.event_name == 'pull_request' && !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # so that a variant can be a ref of this repository
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "$SOURCE"
      # Nothing is pulled first, so `latest` can only be this job's own run.
      - name: Run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: abtrial run "$EXPERIMENT" --budget 50
      - name: Gate
        if: ${{ !cancelled() }} # an unfinished run is gated too, and does not pass
        run: |
          echo "**abtrial gave no verdict.** The job's log says why." > summary.md
          abtrial gate latest --junit gate.xml --markdown summary.md
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.pull_request.number }}
        run: |
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
          mark='<!-- abtrial -->'
          { echo "$mark"; head -c 60000 summary.md; } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours=".[] | select(.user.type == \"Bot\" and (.body | startswith(\"$mark\"))) | .id"
          id=$(gh api --paginate "$issues/$PULL/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent "$issues/$PULL/comments" --field body=@comment.md
          fi
      - name: Push
        if: ${{ !cancelled() && env.MIRROR != '' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: abtrial pull "$MIRROR" --lake-only && abtrial push "$MIRROR"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: abtrial
          path: |
            gate.xml
            abtrial-data/runs/*/report

  nightly:
    if: ${{ github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # also so that an alert can list commits
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "$SOURCE"
      - name: Pull
        run: abtrial pull "$MIRROR" --lake-only
      - name: Nightly
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ABTRIAL_WEBHOOK_URL: ${{ secrets.ABTRIAL_WEBHOOK_URL }}
          ABTRIAL_REPORTS_URL: ${{ vars.ABTRIAL_REPORTS_URL }}
        run: abtrial nightly "$EXPERIMENT" --budget 50 --markdown "$GITHUB_STEP_SUMMARY"
      - name: Push
        if: ${{ !cancelled() }} # a night that failed is the one to remember
        run: abtrial push "$MIRROR"
