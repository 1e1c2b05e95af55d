shop:
  target: test
  outputs:
    test:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('PORT') | int }}"
      user: damson
      password: "{{ env_var('DBT_ENV_SECRET_PASSWORD') }}"
      dbname: test_dbt
      schema: marts
      threads: 2
