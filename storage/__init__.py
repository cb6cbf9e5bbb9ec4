"""Everything that Threadhand stores: records, the schema, the two database engines, queries, deletion and backups."""
