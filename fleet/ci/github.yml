# Copy to .github/workflows/audit-rules.yml, and set the variables SYSTOLL_DEB_URL and SYSTOLL_DEB_SHA256.
# facts.json is from `systoll audit facts` on a host that loads these rules.
# To replay a week of its log too, fetch that in an earlier step, and add `--log FOLDER` before rules.d.
name: audit rules
on: pull_request
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install systoll
        env:
          URL: ${{ vars.SYSTOLL_DEB_URL }}
          SHA256: ${{ vars.SYSTOLL_DEB_SHA256 }}
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/systoll.deb" "$URL"
          echo "$SHA256  $RUNNER_TEMP/systoll.deb" | sha256sum --check
          sudo dpkg --install "$RUNNER_TEMP/systoll.deb"
      - name: Lint, and show the difference in meaning
        run: /usr/share/systoll/check-rules --base "origin/$GITHUB_BASE_REF" rules.d --facts facts.json >>"$GITHUB_STEP_SUMMARY"
