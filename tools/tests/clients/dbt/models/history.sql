{{ config(materialized='incremental', unique_key='id', on_schema_change='sync_all_columns') }}
SELECT * FROM {{ ref('staged') }}
{% if is_incremental() %} WHERE day >= (SELECT max(day) FROM {{ this }}) {% endif %}
