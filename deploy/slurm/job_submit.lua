-- Holds every GPU job until Tranche releases it. Put it beside slurm.conf, with JobSubmitPlugins=lua.
--
-- A job that is Tranche's has a stamp in its AdminComment, which its owner cannot write: "tranche=NUMBER", and
-- ",paused" after it while its owner holds it. With a new number it is a new job to Tranche.

-- Those who may release a GPU job. Add the launcher's uid if that is not root.
local TRUSTED_UIDS = { [0] = true }
-- Partitions without GPUs, such as { cpu = true }. Elsewhere --exclusive would bring GPUs that were not asked for.
local CPU_PARTITIONS = {}

local HOLD, RELEASE, UNSET, UNSET16 = 0, 4294967295, 4294967294, 65534
local DENIED = slurm.ESLURM_ACCESS_DENIED

local function refuse(message)
    slurm.log_user("%s", message)
    return DENIED
end

local function asks_for(job, resource)
    for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
        for entry in string.gmatch(string.lower(job[field] or ""), "[^,]+") do
            local name, rest = string.match(string.gsub(entry, "^gres[:/]", ""), "^([^:=]*)(.*)")
            -- Tranche does not count MIG slices, such as 1g.10gb, as GPUs.
            if name == resource and not string.match(rest, "^[:=]0$") and not string.match(rest, "%dg%.%d+gb") then
                return true
            end
        end
    end
    return false
end

local function asks_for_gpus(job)
    return asks_for(job, "gpu") or (job.ntasks_per_tres or UNSET16) ~= UNSET16
end

local function shares_gpus(job)
    return asks_for(job, "shard") or asks_for(job, "mps")
end

local function has_no_gpus(partitions)
    for name in string.gmatch(partitions or "", "[^,]+") do
        if not CPU_PARTITIONS[name] then
            return false
        end
    end
    return (partitions or "") ~= ""
end

local function stamp(number, is_paused)
    return string.format("tranche=%d%s", number, is_paused and ",paused" or "")
end

function slurm_job_submit(job, partitions, uid)
    if shares_gpus(job) then
        return refuse("GPUs are budgeted whole here. Ask for them with --gres=gpu:N.")
    elseif asks_for_gpus(job) then
        job.admin_comment = stamp(os.time(), job.priority == HOLD)
        job.priority = HOLD
    elseif job.shared == 0 and not has_no_gpus(job.partition) then
        return refuse("--exclusive takes a node's GPUs too. Ask for them, or name a partition that has none.")
    end
    return slurm.SUCCESS
end

function slurm_job_modify(change, job, partitions, uid)
    if TRUSTED_UIDS[uid] then
        return slurm.SUCCESS
    end
    local number, rest = string.match(job.admin_comment or "", "^tranche=(%d+)(%S*)")
    if shares_gpus(change) then
        return refuse("GPUs are budgeted whole here.")
    elseif not number then
        local moves_to_gpus = change.partition and has_no_gpus(job.partition) and not has_no_gpus(change.partition)
        if asks_for_gpus(change) or change.shared == 0 or moves_to_gpus then
            return refuse("This could give the job GPUs. Submit a new job instead.")
        end
        return slurm.SUCCESS
    end

    -- One change is passed to each task of an array in turn, so what it first said is kept in a field that
    -- an update does not use.
    local wish = string.match(change.acctg_freq or "", "^tranche=(%a+)$")
        or ({ [HOLD] = "hold", [RELEASE] = "release", [UNSET] = "change" })[change.priority or UNSET]
    if not wish then
        return refuse("Tranche sets the order of GPU jobs. Use --comment=tranche:priority=N.")
    end
    local is_pending = job.job_state % 256 == 0
    if is_pending or wish ~= "change" then
        change.acctg_freq = "tranche=" .. wish
        change.priority = HOLD
    end
    if is_pending then
        local is_paused = wish == "hold" or (wish == "change" and rest == ",paused")
        job.admin_comment = stamp(math.max(os.time(), tonumber(number) + 1), is_paused)
    end
    return slurm.SUCCESS
end
