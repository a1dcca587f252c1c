-- The usual case of acknowledge.lua, which stands before log.lua so that it can skip all of that.
-- Every process acknowledges every append, and all but the slowest have nobody to ring. In any other
-- case, and after any error, this changes nothing and the rest of the script runs.
-- KEYS, ARGV, Result: as acknowledge.lua
do
  local saved = redis.pcall('HMGET', KEYS[1], 'epoch', 'head', 'after:' .. ARGV[2])
  if saved[1] == ARGV[1] and (saved[2] == ARGV[2] or saved[3]) then
    local slowest = redis.pcall('ZRANGE', KEYS[3], '0', '0')[1]
    if slowest and slowest ~= ARGV[8]
      and type(redis.pcall('ZADD', KEYS[3], 'XX', 'GT', ARGV[2], ARGV[8])) == 'number' then
      return 0
    end
  end
end

