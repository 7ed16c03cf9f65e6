"""Function catalogue: what a call in SQL does besides giving a value.

sqlglot knows most built-in functions that only compute, so these lists hold the rest.
"""

from normstream.text.words import word_set

# They write, lock, wait, signal or reach outside the database.
SIDE_EFFECTS = word_set(
    "nextval setval next_value_for set_config setseed pg_notify pg_sleep pg_sleep_for "
    "pg_sleep_until pg_terminate_backend pg_cancel_backend pg_reload_conf pg_rotate_logfile "
    "pg_promote pg_switch_wal pg_read_file pg_read_binary_file pg_ls_dir pg_stat_file "
    "pg_file_write lowrite sleep benchmark get_lock release_lock release_all_locks load_file "
    "sys_exec sys_eval load_extension writefile readfile openrowset openquery opendatasource "
    "external_query checkpoint force_checkpoint glob getenv"
)
SIDE_EFFECT_PREFIXES = (
    *("pg_advisory_", "pg_try_advisory_", "pg_create_", "pg_drop_", "pg_stat_reset", "lo_"),
    *("dblink", "read_", "xp_", "system$"),
)
# They run SQL, or read a table, that is named in a string.
RUN_TEXT = word_set(
    "query query_table identifier table to_query result_scan crosstab ts_stat query_to_xml "
    "table_to_xml schema_to_xml database_to_xml cursor_to_xml"
)
ONLY_COMPUTE = word_set(
    "now age date time datetime julianday strftime unixepoch curdate curtime getdate getutcdate "
    "sysdate sysdatetime clock_timestamp statement_timestamp transaction_timestamp timezone "
    "date_part datepart datename dateadd date_format unix_timestamp from_unixtime weekday yearweek "
    "make_date make_time make_timestamp make_timestamptz to_timestamp to_date isfinite "
    "octet_length quote_ident quote_literal quote_nullable regexp_match regexp_matches "
    "regexp_split_to_array regexp_split_to_table printf field find_in_set isnull total every "
    "cardinality array_lower array_upper array_ndims array_dims array_positions array_replace "
    "generate_subscripts num_nulls num_nonnulls gcd lcm row gen_random_uuid newid "
    "to_json to_jsonb row_to_json array_to_json json_build_object jsonb_build_object "
    "json_build_array jsonb_build_array jsonb_agg json_array_length jsonb_array_length "
    "json_array_elements jsonb_array_elements json_array_elements_text jsonb_array_elements_text "
    "json_each jsonb_each json_each_text jsonb_each_text json_object_keys jsonb_object_keys "
    "json_typeof jsonb_typeof jsonb_set jsonb_pretty jsonb_strip_nulls jsonb_extract_path "
    "jsonb_extract_path_text jsonb_path_query jsonb_path_exists json_unquote json_contains "
    "json_length json_valid json_value json_array json_group_array json_group_object "
    "to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery ts_rank ts_headline similarity "
    "pg_typeof pg_size_pretty pg_relation_size pg_total_relation_size pg_database_size "
    "pg_table_size pg_indexes_size format_type obj_description col_description current_setting "
    "currval lastval version database any all some"
)
