# Add to .gitlab-ci.yml, and set the variables SYSTOLL_DEB_URL and SYSTOLL_DEB_SHA256.
# facts.json is from `systoll audit facts` on a host that loads these rules.
# To replay a week of its log too, fetch that in an earlier step, and add `--log FOLDER` before rules.d.
audit-rules:
  image: debian:stable-slim
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  before_script:
    - apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git
    - deb=$(mktemp --suffix .deb)
    - curl --fail --silent --show-error --location --output "$deb" "$SYSTOLL_DEB_URL"
    - echo "$SYSTOLL_DEB_SHA256  $deb" | sha256sum --check
    - dpkg --install "$deb"
  script:
    - set -o pipefail
    - /usr/share/systoll/check-rules --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" rules.d --facts facts.json | tee audit-rules.md
  artifacts:
    when: always
    expose_as: audit rules
    paths: [audit-rules.md]
