//! PostgreSQL's and Greenplum's system relations that we lack, so that reading one is "not supported" and not
//! "does not exist".

const CATALOG: &str = "pg_available_extension_versions pg_backend_memory_contexts pg_config pg_file_settings \
    pg_hba_file_rules pg_ident_file_mappings pg_replication_origin_status pg_shmem_allocations \
    pg_stat_archiver pg_stat_bgwriter pg_stat_database_conflicts pg_stat_gssapi pg_stat_progress_analyze \
    pg_stat_progress_basebackup pg_stat_progress_cluster pg_stat_progress_copy \
    pg_stat_progress_create_index pg_stat_progress_vacuum pg_stat_recovery_prefetch pg_stat_replication \
    pg_stat_replication_slots pg_stat_slru pg_stat_ssl pg_stat_subscription pg_stat_subscription_stats \
    pg_stat_sys_indexes pg_stat_sys_tables pg_stat_wal pg_stat_wal_receiver pg_stat_xact_all_tables \
    pg_stat_xact_sys_tables pg_stat_xact_user_functions pg_stat_xact_user_tables pg_statio_all_sequences \
    pg_statio_sys_indexes pg_statio_sys_sequences pg_statio_sys_tables pg_statio_user_sequences \
    pg_statistic pg_statistic_ext_data pg_stats_ext pg_stats_ext_exprs pg_timezone_abbrevs gp_id \
    gp_fastsequence gp_pgdatabase gp_stat_replication gp_version_at_initdb pg_appendonly \
    pg_attribute_encoding pg_partition pg_partition_columns pg_partition_rule pg_partition_templates \
    pg_resqueue pg_resqueue_status pg_stat_last_operation pg_stat_operations";

const INFORMATION_SCHEMA: &str = "administrable_role_authorizations check_constraint_routine_usage \
    collation_character_set_applicability collations column_column_usage column_options column_udt_usage \
    data_type_privileges domain_udt_usage element_types foreign_data_wrapper_options \
    foreign_data_wrappers foreign_server_options foreign_servers foreign_table_options foreign_tables \
    role_column_grants role_routine_grants role_udt_grants role_usage_grants routine_column_usage \
    routine_privileges routine_routine_usage routine_sequence_usage routine_table_usage sql_features \
    sql_implementation_info sql_parts sql_sizing transforms triggered_update_columns udt_privileges \
    usage_privileges user_mapping_options user_mappings view_routine_usage";

pub fn is_lacking(schema: Option<&str>, relation: &str) -> bool {
    let names = match schema {
        None | Some("pg_catalog") => CATALOG,
        Some("information_schema") => INFORMATION_SCHEMA,
        Some(schema) => return schema == "gp_toolkit" && relation.starts_with("gp_"),
    };
    names.split(' ').any(|name| name == relation)
}
