-- Merges a page of the additions into a draft, and makes it live once it has them all.
-- KEYS: 5 the live bitmap; 6 the draft
-- ARGV: 8 the epoch and 9 the position at which the rebuild began; 10 the position to merge after;
--       11 how this guard's additions start; 12 the record of the swap
-- Result: the position to go on from, -1 when done, or -2 if the draft or an addition is gone
local live, draft, began, prefix = KEYS[5], KEYS[6], tonumber(ARGV[9]), ARGV[11]
local PAGE = 250

local current, shape = header(live), header(draft)
if epoch ~= ARGV[8] or (tonumber(redis.call('HGET', state, 'forgotten')) or 0) > tonumber(ARGV[10]) then
  redis.call('UNLINK', draft)
  return -2
elseif current and current.epoch == epoch and current.began >= began then
  -- A rebuild that began later saw every row that this one did.
  redis.call('UNLINK', draft)
  return -1
elseif not shape then
  return -2
end

local page = records_after(additions, tonumber(ARGV[10]), PAGE)
for n = 1, #page, 2 do
  if string.sub(page[n], 1, #prefix) == prefix then set_bits(draft, shape, page[n]) end
end
if #page == 2 * PAGE then return tonumber(page[#page]) end

redis.call('RENAME', draft, live)
redis.call('PEXPIRE', live, digits(LIFE))
append({ARGV[12]})
ring(channel, 'A')
return -1
