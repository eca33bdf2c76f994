-- One election under one plan. Positive favours the first party.
-- The conventions are those of gerrytools. A district with no votes counts as tied, is left out of
-- the bias, and leaves the plan without a mean-median or a Gini.
-- total.x sums contests.sql over districts. `shares` describes the districts that have votes:
--   above_mean  how many are above the mean share, with one within 1e-9 of it counting as half
--   asymmetry   the mean of |s(i) + s(k + 1 - i) - 2 mean|, over shares in rank order, each first
--               brought within 1/2 of the mean
SELECT
    total.won::INTEGER AS seats,
    total.tied::INTEGER AS ties,
    total.competitive::INTEGER AS competitive_districts,
    total.net_wasted / nullif(total.votes, 0) AS efficiency_gap,
    CASE WHEN shares.count = $districts THEN shares.median - shares.mean END AS mean_median,
    shares.above_mean / nullif(shares.count, 0) - 0.5 AS partisan_bias,
    CASE WHEN shares.count = $districts THEN shares.asymmetry END AS partisan_gini,
    -- Warrington's angle between the lost and the won districts. A tie is in neither group.
    2 / pi() * (
        atan((1 - 2 * total.losing_share / nullif($districts - seats - ties, 0))
             * $districts / ($districts - seats - ties))
        - atan((2 * total.winning_share / nullif(seats, 0) - 1) * $districts / seats)
    ) AS declination
FROM over_districts
