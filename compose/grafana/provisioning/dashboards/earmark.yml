apiVersion: 1
providers:
  - name: Earmark
    folder: Earmark
    type: file
    allowUiUpdates: false
    options:
      path: /etc/grafana/dashboards
