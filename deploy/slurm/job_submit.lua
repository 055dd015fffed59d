-- Holds every GPU job until Tranche releases it. Put it beside slurm.conf, with JobSubmitPlugins=lua.
--
-- A job that is Tranche's has a stamp in its AdminComment, which its owner cannot write: "tranche=NUMBER", with
-- ",requeue" and ",signal=..." if it was submitted with those options.
-- What its owner does to it while it waits is told to the launcher at the end of its Comment: "[tranche:held]" or
-- "[tranche:changed]".

-- Those who may release a GPU job. Add the launcher's uid if that is not root.
local TRUSTED_UIDS = { [0] = true }
-- Partitions without GPUs, such as { cpu = true }. Elsewhere --exclusive would bring GPUs that were not asked for.
local CPU_PARTITIONS = {}
-- To begin with a part of the cluster, such as { pilot = true }. Empty means all partitions.
local TRANCHE_PARTITIONS = {}
-- A launcher on this host watches this file, and so sees a new job at once.
local WAKE_FILE = "/run/tranche.wake"
-- There it also keeps what a job without a time limit gets. Each line has an account or "*", a tab, and the time.
local LIMITS_FILE = WAKE_FILE .. ".limits"

local HOLD, RELEASE, UNSET, UNSET16 = 0, 4294967295, 4294967294, 65534
local LONGEST_LIMIT_MINUTES = 30 * 24 * 60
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

local function marked(comment, mark)
    local plain = string.gsub(comment or "", " ?%[tranche:%a+%]", "")
    return string.format("%s%s[tranche:%s]", plain, plain == "" and "" or " ", mark)
end

local function wake_launcher()
    local file = io.open(WAKE_FILE, "w")
    if file then
        file:close()
    end
end

local function partitions_of(names, partitions)
    local found = {}
    for name, partition in pairs(partitions) do
        local is_named = names and string.find("," .. names .. ",", "," .. name .. ",", 1, true)
        if is_named or (not names and partition.flag_default == 1) then
            found[name] = partition
        end
    end
    return found
end

local function is_tranches(names, partitions)
    for name in pairs(partitions_of(names, partitions)) do
        if TRANCHE_PARTITIONS[name] then
            return true
        end
    end
    return next(TRANCHE_PARTITIONS) == nil
end

local function has_time_limit(job, partitions)
    local minutes = job.time_limit
    for _, partition in pairs(minutes == UNSET and partitions_of(job.partition, partitions) or {}) do
        minutes = math.min(minutes, partition.default_time, partition.max_time)
    end
    return minutes <= LONGEST_LIMIT_MINUTES
end

local function stated_limit(account)
    local file, limits = io.open(LIMITS_FILE), {}
    if file then
        for name, limit in string.gmatch(file:read("*a"), "([^\n]*)\t([^\n]*)") do
            limits[name] = limit
        end
        file:close()
    end
    return limits[string.lower(account or "")] or limits["*"]
end

local function tell_of_limit(job)
    local limit = stated_limit(job.account or job.default_account)
    slurm.log_user("This job has no --time of 30 days or less, so it gets %s, and can be stopped after that.%s",
        limit or "the cluster's default",
        limit and "" or " `squeue --me -O jobid,admin_comment:400` shows how long that is.")
end

-- cli_filter.lua has put it at the end of the comment.
local function take_signal(job)
    local comment, signal = string.match(job.comment or "", "^(.*)%[tranche%-signal=([%w:@]+)%]$")
    if signal then
        job.comment = comment
    end
    return signal
end

-- To preemption. A job that cannot be requeued agrees only by naming a class or a minimum runtime.
local function has_agreed(job, signal)
    for words in string.gmatch(" " .. (job.comment or ""), "%stranche:(%S*)") do
        for word in string.gmatch(words, "[^,]+") do
            if word == "free" or word == "debug" or word == "session" or string.match(word, "^min%-runtime=") then
                return true
            end
        end
    end
    return job.requeue == 1 or (signal and job.requeue ~= 0)
end

local function hold(job, signal, partitions)
    if not (has_agreed(job, signal) or has_time_limit(job, partitions)) then
        tell_of_limit(job)
    end
    if job.priority == HOLD then
        job.comment = marked(job.comment, "held")
    end
    job.priority = HOLD
    local options = (job.requeue == 1 and ",requeue" or "") .. (signal and ",signal=" .. signal or "")
    job.admin_comment = string.format("tranche=%d%s", os.time(), options)
    -- torchrun would kill its workers 30 s after a notice's signal. The notice's own end does that.
    if job.script and not job.environment.TORCH_ELASTIC_SHUTDOWN_TIMEOUT then
        job.environment.TORCH_ELASTIC_SHUTDOWN_TIMEOUT = "3600"
    end
    wake_launcher()
end

local function submit(job, partitions)
    local signal = take_signal(job)
    if not is_tranches(job.partition, partitions) then
        return slurm.SUCCESS
    elseif shares_gpus(job) then
        return refuse("GPUs are budgeted whole here. Ask for them with --gres=gpu:N.")
    elseif asks_for_gpus(job) then
        hold(job, signal, partitions)
    elseif job.shared == 0 and not has_no_gpus(job.partition) then
        return refuse("--exclusive takes a node's GPUs too. Ask for them, or name a partition that has none.")
    end
    return slurm.SUCCESS
end

local function modify(change, job, partitions)
    local is_stamped = string.match(job.admin_comment or "", "^tranche=%d")
    if not (is_stamped or is_tranches(change.partition or job.partition, partitions)) then
        return slurm.SUCCESS
    elseif shares_gpus(change) then
        return refuse("GPUs are budgeted whole here.")
    elseif not is_stamped then
        local was_elsewhere = has_no_gpus(job.partition) or not is_tranches(job.partition, partitions)
        local moves_to_gpus = change.partition and was_elsewhere and not has_no_gpus(change.partition)
        if asks_for_gpus(change) or change.shared == 0 or moves_to_gpus then
            return refuse("This could give the job GPUs. Submit a new job instead.")
        end
        return slurm.SUCCESS
    end

    -- One change is passed to each task of an array in turn, so what it first said is kept in a field that
    -- an update does not use.
    local wish = string.match(change.acctg_freq or "", "^tranche=(%a+)$")
        or ({ [HOLD] = "hold", [RELEASE] = "release", [UNSET] = "change" })[change.priority or UNSET]
    -- With priority/basic, a new nice value would lift the hold.
    if not wish or (change.nice or UNSET) ~= UNSET then
        return refuse("Tranche sets the order of GPU jobs. Use --comment=tranche:priority=N.")
    end
    local is_pending = job.job_state % 256 == 0
    if is_pending or wish ~= "change" or change.priority ~= UNSET then
        change.acctg_freq = "tranche=" .. wish
        change.priority = HOLD
    end
    if is_pending then
        local stays_held = wish == "change" and string.find(job.comment or "", "[tranche:held]", 1, true)
        change.comment = marked(change.comment or job.comment, (wish == "hold" or stays_held) and "held" or "changed")
    end
    wake_launcher()
    return slurm.SUCCESS
end

-- Slurm accepts a request if the script fails on it.
local function strictly(check, ...)
    local has_worked, answer = pcall(check, ...)
    if has_worked then
        return answer
    end
    slurm.log_error("job_submit.lua: %s", tostring(answer))
    return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
    return strictly(submit, job, partitions)
end

function slurm_job_modify(change, job, partitions, uid)
    return TRUSTED_UIDS[uid] and slurm.SUCCESS or strictly(modify, change, job, partitions)
end
