name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  GPUGATE_COMMIT: ${{ github.sha }}
jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, name: linux-amd64}
          - {runner: ubuntu-22.04-arm, name: linux-arm64}
          - {runner: macos-14, name: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - name: Binary
        run: |
          cargo build --release --locked --bin gpugate
          test "$(target/release/gpugate --version)" = "gpugate ${GITHUB_REF_NAME#v}"
          tar -czf "gpugate-$NAME.tar.gz" LICENSE -C target/release gpugate
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: "*.tar.gz"
      - name: Image
        if: runner.os == 'Linux'
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$NAME"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --build-arg GPUGATE_COMMIT --tag "$image" .
          docker push "$image"
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Image, chart and release
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-linux-amd64" "$image:$version-linux-arm64"
          sed -i "s|^  repository: gpugate$|  repository: $image|" charts/gpugate/values.yaml
          helm package charts/gpugate --destination dist
          helm push "dist/gpugate-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
