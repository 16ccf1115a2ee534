# ansible-playbook -i hosts site.yml -e systoll_package=systoll_0.1.0-1_amd64.deb \
#     -e systoll_bundle=approved -e systoll_bundle_sha256=HASH
- name: Install systoll, measure, and roll out an approved bundle
  # In this order, so that the canaries are in the first batches.
  hosts: "{{ 'canaries:all' if 'canaries' in groups else 'all' }}"
  serial: "{{ systoll_batches | default([1, '10%', '25%']) }}"
  # No further batch starts once more than this share of a batch has failed.
  max_fail_percentage: "{{ systoll_stop_above_percent | default(0) }}"
  become: true
  gather_facts: false
  roles:
    - systoll
