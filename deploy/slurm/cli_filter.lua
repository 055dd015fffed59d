-- Passes a job's --signal on to job_submit.lua, since Slurm shows it to nobody else.
-- Put it beside slurm.conf on every host where people submit, with CliFilterPlugins=lua.

function slurm_cli_pre_submit(options, offset)
    local signal = options["type"] == "sbatch" and options["signal"] or "0"
    if not string.match(signal, "^0") then
        options["comment"] = string.format("%s[tranche-signal=%s]", options["comment"] or "", signal)
    end
    return slurm.SUCCESS
end

function slurm_cli_setup_defaults(options, is_early)
    return slurm.SUCCESS
end

function slurm_cli_post_submit(offset, job_id, step_id)
    return slurm.SUCCESS
end
