- name: Attest the bundle
  ansible.builtin.command:
    argv: "{{ systoll_audit + ['attest'] + systoll_approved + systoll_on_root }}"
  register: systoll_attest
  check_mode: false
  changed_when: false
  # 1 is drift and 3 an image, and both are results.
  failed_when: systoll_attest.rc not in [0, 1, 3]

- name: Collect the attestation
  ansible.builtin.copy:
    content: "{{ systoll_attest.stdout | string }}"
    dest: "{{ systoll_host_results }}/attest.json"
    mode: "0600"
  delegate_to: localhost
  vars:
    ansible_become: false
  changed_when: false
  when: not ansible_check_mode
