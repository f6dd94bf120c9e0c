# Tags main's commit with the version in Cargo.toml. CONTRIBUTING.md has the steps around it.
name: Release
on: workflow_dispatch
permissions:
  contents: read
concurrency: release

jobs:
  green:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      tag: ${{ steps.version.outputs.tag }}
    permissions:
      actions: read
      contents: read
    steps:
      - name: Refuse any commit but one of main on which CI passed
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          [[ $GITHUB_REF == refs/heads/main ]] || { echo "::error::Start a release from main."; exit 1; }
          result=$(gh run list --workflow ci.yml --branch main --event push --commit "$GITHUB_SHA" \
            --limit 1 --json conclusion --jq '.[0].conclusion')
          [[ $result == success ]] || { echo "::error::CI has not passed on $GITHUB_SHA."; exit 1; }
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Refuse a version that has a tag
        id: version
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=v$(cargo metadata --locked --no-deps --format-version 1 | jq --raw-output '.packages[0].version')
          if gh api --silent "repos/$GITHUB_REPOSITORY/git/ref/tags/$tag"; then
            echo "::error::$tag exists. Set a new version in Cargo.toml."
            exit 1
          fi
          echo "tag=$tag" >>"$GITHUB_OUTPUT"

  nightly:
    needs: green
    uses: ./.github/workflows/nightly.yml

  tag:
    needs: [green, nightly]
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - name: Make the tag
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ needs.green.outputs.tag }}
        run: gh api "repos/$GITHUB_REPOSITORY/git/refs" --raw-field "ref=refs/tags/$TAG" --raw-field "sha=$GITHUB_SHA"
