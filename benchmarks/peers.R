# The peers' side of each job: Rscript peers.R JOB TABLE REPEATS
suppressMessages(library(unmarked))

# Tables are sorted by site, season and visit, with every visit present.
multi_season <- function(table, site = NULL, season = NULL, visit = NULL) {
  sites <- length(unique(table$site))
  seasons <- length(unique(table$season))
  by_season <- table[table$visit == 1, ]
  by_season$season <- factor(by_season$season)
  unmarkedMultFrame(
    y = matrix(table$y, sites, byrow = TRUE),
    siteCovs = if (length(site)) table[!duplicated(table$site), site, drop = FALSE],
    yearlySiteCovs = by_season[c("season", season)],
    obsCovs = if (length(visit)) table[visit],
    numPrimary = seasons
  )
}

constant <- function(table) -colext(~1, ~1, ~1, ~1, multi_season(table))@negLogLike

candidates <- function(table) {
  data <- multi_season(table, c("ele", "forest"))
  cases <- jsonlite::read_json(file.path(Sys.getenv("JAXOCC_SHARED"), "reference/candidates.json"))
  terms <- function(text) as.formula(gsub("C(season)", "season", text, fixed = TRUE))
  sapply(cases, function(case) {
    state <- lapply(case$state[c("psi", "gamma", "epsilon")], terms)
    -colext(state$psi, state$gamma, state$epsilon, terms(case$observation$p), data)@negLogLike
  })
}

thirteen <- function(table) {
  data <- multi_season(table, c("elevation", "forest"), "rain", c("wind", "day"))
  fit <- colext(~ elevation + forest, ~ elevation + rain, ~ forest + rain, ~ wind + day + forest, data)
  -fit@negLogLike
}

arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[2])
seconds <- numeric(as.integer(arguments[3]))
for (i in seq_along(seconds)) {
  seconds[i] <- system.time(answer <- suppressWarnings(get(arguments[1])(table)))[["elapsed"]]
}
cat("\n", jsonlite::toJSON(list(seconds = seconds, answer = answer), digits = NA), "\n")
