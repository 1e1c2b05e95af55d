version: 2
models:
  - name: history
    description: Every payment
    columns:
      - name: id
        description: Its key
        data_tests: [unique, not_null]
