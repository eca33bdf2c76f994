-- One election in one district. `ours` is the first party's votes and `theirs` the second's.
SELECT
    ours + theirs AS votes,
    ours / nullif(votes, 0) AS share,
    ours > theirs AS won,
    ours = theirs AS tied,
    coalesce(abs(ours - theirs) < 0.06 * votes, false) AS competitive,
    CASE WHEN won THEN share ELSE 0 END AS winning_share,
    CASE WHEN ours < theirs THEN share ELSE 0 END AS losing_share,
    -- A winner needs a whole-vote majority, or just half where votes are fractional.
    CASE WHEN ours = floor(ours) AND theirs = floor(theirs) THEN floor(votes / 2) + 1
         ELSE votes / 2
    END AS needed,
    -- Their wasted votes less ours. A tie wastes as many of each.
    theirs - ours + sign(ours - theirs) * needed AS net_wasted
FROM returns
