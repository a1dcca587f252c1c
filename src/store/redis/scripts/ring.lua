-- Publishing. This text stands before every script, whose own text is the body of a function that
-- `with_rings` runs.
-- Some servers refuse PUBLISH in a script and take it from a client. If one was refused, the result
-- is: the status UNRUNG, the script's own result, {the messages for the client to publish}.
local unrung = {}

local function ring(channel, message)
  if type(redis.pcall('PUBLISH', channel, message)) == 'table' then unrung[#unrung + 1] = message end
end

local function with_rings(script)
  local result = script()
  if #unrung == 0 then return result end
  return {{ok = 'UNRUNG'}, result, unrung}
end

