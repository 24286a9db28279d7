-- One row for each scored client, hold-out window and label that came true in it.
{{ model(group='evaluation') }}
{% from 'macros/labels.sql' import labels %}
{{ labels(
    ref('holdout_snapshots'), ref('holdout_candidates'), ref('events'), ref('catalogue'), config.time.horizon_days
) }}
