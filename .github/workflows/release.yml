name: Release

on:
  push:
    tags: ["rivers-dlt-[0-9]*", "rivers-sling-[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-latest
    outputs:
      package: ${{ steps.build.outputs.package }}
    steps:
      - uses: actions/checkout@v5
      - id: build
        name: Build the tagged package, and check the tag against its version and changelog
        run: |
          package=${GITHUB_REF_NAME%-*} version=${GITHUB_REF_NAME##*-}
          pipx run build --outdir dist "packages/$package"
          test -f "dist/${package//-/_}-$version.tar.gz"
          awk -v version="$version" '/^## / {keep = ($2 == version); next} keep' \
            "packages/$package/CHANGELOG.md" > notes.md
          test -s notes.md
          echo "package=$package" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: |
            dist
            notes.md

  publish:
    needs: [test, build]
    runs-on: ubuntu-latest
    environment: ${{ needs.build.outputs.package }}
    permissions:
      id-token: write # trusted publishing
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - uses: pypa/gh-action-pypi-publish@release/v1

  announce:
    needs: publish
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: gh release create "$GITHUB_REF_NAME" dist/* --notes-file notes.md
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
