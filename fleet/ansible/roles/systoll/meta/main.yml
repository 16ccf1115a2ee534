galaxy_info:
  author: The systoll authors
  description: Install systoll, measure, roll out an approved bundle of audit rules, and collect the results
  license: MIT OR Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
