drover_add_programs(bench)
