parameters:
  sites: [north, south]
  size: 1
  hub: true
  registry_password: hunter2

{% for site in sites %}
{# Each has a network of its own. #}
{{ site }}-net:
  type: network
  cidr: 192.168.{{ 10 * loop.index }}.0/24
{{ site | upper | lower }}:
  type: cluster
  network: {{ site ~ '-net' }}
  ctlplanes: {{ 3 if loop.first and size > 1 else 1 }}
  workers: {{ size | int + extra | default(0) }}
  domain: {{ "%s.example" % site }}
  pool: {{ registry_password }}
  {% if site not in ['north'] %}
  sdn: calico
  {% endif %}
{% endfor %}

{% if hub %}
hub: {type: kube, kubetype: openshift}
{% endif %}
jumpbox:
  image: {{ image | github_version }}
