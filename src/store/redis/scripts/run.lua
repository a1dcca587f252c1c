-- This text stands before every script, whose own text is the body of a function that `run` calls.
-- So one command can run a script several times, which costs Redis less than a command for each.
-- KEYS: those of each call in turn, as many for each
-- ARGV: the number of calls; then the arguments of each in turn, as many for each
-- Result: for each call, its result or its error. Some servers refuse PUBLISH in a script and take
--   it from a client. If one was refused: {the status UNRUNG, its result, {the messages to publish}}
local unrung

local function ring(channel, message)
  if type(redis.pcall('PUBLISH', channel, message)) == 'table' then
    unrung = unrung or {}
    unrung[#unrung + 1] = message
  end
end

local function run(script)
  local calls, results = tonumber(ARGV[1]), {}
  local keys, args = #KEYS / calls, (#ARGV - 1) / calls
  for n = 1, calls do
    local ran, result = pcall(script,
      {unpack(KEYS, (n - 1) * keys + 1, n * keys)}, {unpack(ARGV, (n - 1) * args + 2, n * args + 1)})
    if not ran and type(result) ~= 'table' then result = {err = result} end
    results[n] = ran and unrung and {{ok = 'UNRUNG'}, result, unrung} or result
    unrung = nil
  end
  return results
end
