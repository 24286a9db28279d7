-- One row for each client that nobody asked for and that the encoders learn from: a sample, where there are many.
select client_id
from {{ ref('client_totals') }}
anti join {{ ref('stg_requested_clients') }} using (client_id)
where first_event_at < (select holdout_start from {{ ref('timeline') }}) and exists (from {{ ref('stg_requested_clients') }})
order by hash(client_id, {{ config.seed }}), client_id
limit {{ config.features.max_examples or 120000 }}
