-- Adds records to the log, and tells how far the fleet has got.
-- KEYS: as log.lua
-- ARGV: 8 '1' to raise the horizon to the head; 9 the records as the ring carries them, or '' for a
--       ring without them; 10... the records
-- Result: epoch, head, the position all have reached or false, ms until that moves by itself,
--         ms until every present window has run out
local after = head
if #ARGV > 9 then append({unpack(ARGV, 10)}) end
if ARGV[8] == '1' then
  advance(1)
  redis.call('HSET', state, 'horizon', digits(head))
end
if ARGV[9] ~= '' then
  ring(channel, string.format('A%s %.0f %.0f %.0f %.0f ', epoch, after, head, horizon, midpoint()) .. ARGV[9])
elseif head > after then
  ring(channel, 'A')
end

local reached, moves = slowest()
if now < settled then reached, moves = false, settled end
return {epoch, head, reached, moves - now, math.max(settled, latest, now) - now}
