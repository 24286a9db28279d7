-- One row for each training example and label that came true in the horizon after its cut-off.
{{ model(group='training_data') }}
{% from 'macros/labels.sql' import labels %}
{{ labels(ref('training_snapshots'), ref('candidates'), ref('events'), ref('catalogue'), config.time.horizon_days) }}
