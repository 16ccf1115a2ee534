# Private, since the facts hold the hosts' rules and accounts. One that exists keeps its mode.
- name: Make the folder of results
  ansible.builtin.file:
    path: "{{ systoll_results | realpath }}"
    state: directory
    mode: "0700"
  delegate_to: localhost
  vars:
    ansible_become: false
  when: not ansible_check_mode and systoll_results is not directory

- name: List the canaries
  ansible.builtin.copy:
    content: "{{ systoll_canaries | sort | join('\n') }}\n"
    dest: "{{ systoll_list }}"
    mode: "0600"
  delegate_to: localhost
  vars:
    ansible_become: false
    systoll_list: "{{ systoll_results | realpath }}/canaries.txt"
  when:
    - not ansible_check_mode and systoll_canaries | length > 0
    - systoll_list is not file or lookup('file', systoll_list).split() != systoll_canaries | sort

# Before the bundle is tried, since they explain one that does not fit.
- name: Gather the facts
  ansible.builtin.import_tasks: facts.yml

- name: Measure
  ansible.builtin.import_tasks: measure.yml

- name: Deploy the bundle
  ansible.builtin.include_tasks: deploy.yml
  when: systoll_gets_bundle

- name: Enable the metrics
  ansible.builtin.include_tasks: metrics.yml
  when: systoll_metrics | bool
