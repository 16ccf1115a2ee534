- name: Check the variables
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.else }}"
    quiet: true
  loop:
    - holds: "{{ systoll_action in ['apply', 'stage', 'both'] and systoll_measure in ['stale', 'always', 'never'] }}"
      else: systoll_action is apply, stage or both, and systoll_measure is stale, always or never
    - holds: "{{ systoll_bundle | length == 0 or systoll_bundle_sha256 | string is match('[0-9a-fA-F]{64}$') }}"
      else: systoll_bundle needs systoll_bundle_sha256, the hash that `systoll audit tune --bundle` printed
    - holds: "{{ systoll_is_live or (systoll_root is abs and systoll_action == 'stage' and systoll_format in ['deb', 'rpm']) }}"
      else: systoll_root is an absolute path, and takes a package file and systoll_action=stage
    - holds: "{{ systoll_canaries is not string and (systoll_canaries | length > 0 or not systoll_canaries_only | bool) }}"
      else: systoll_canaries is a list of hosts, and systoll_canaries_only needs some; make a group named canaries
    - holds: "{{ inventory_hostname is match('[^./][^/]*$') }}"
      else: the host's name cannot be that of its folder of results
  loop_control:
    label: variables

# Check mode needs it too, to put the package and the bundle to the host's own tools. It is removed at the end.
- name: Make a private folder
  ansible.builtin.tempfile:
    state: directory
    prefix: systoll.
  register: systoll_work
  check_mode: false
  changed_when: false

# A failure is kept until the end, so that every host of the batch finishes and tidies up. It is not left to `always`,
# behind which max_fail_percentage does not count it.
- name: Do the work
  block:
    - name: Install
      ansible.builtin.import_tasks: install.yml

    - name: Say what check mode cannot see
      ansible.builtin.debug:
        msg: The package would be installed first, so the bundle has not been checked against this host.
      when: ansible_check_mode and systoll_installing is changed and systoll_gets_bundle

    - name: Measure, deploy and collect
      ansible.builtin.include_tasks: installed.yml
      when: not (ansible_check_mode and systoll_installing is changed)
  rescue:
    - name: Keep the failure
      ansible.builtin.set_fact:
        systoll_failure: >-
          {{ ansible_failed_task.name }}:
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg | default('see above'), true) }}

- name: Remove the private folder
  ansible.builtin.file:
    path: "{{ systoll_work.path }}"
    state: absent
  check_mode: false
  changed_when: false

- name: Fail the host
  ansible.builtin.fail:
    msg: "{{ systoll_failure }}"
  when: systoll_failure is defined
