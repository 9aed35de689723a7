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

single_season <- function(table, site, visit, frame = unmarkedFrameOccu, ...) {
  y <- matrix(table$y, length(unique(table$site)), byrow = TRUE)
  frame(y = y, siteCovs = table[!duplicated(table$site), site], obsCovs = table[visit], ...)
}
simulated <- function(table, ...) single_season(table, c("elevation", "forest"), c("wind", "day"), ...)

one_season <- function(table) -occu(~ wind + day ~ elevation + forest, simulated(table))@negLogLike

abundance <- function(table) -occuRN(~ wind + day ~ elevation + forest, simulated(table))@negLogLike

confirmed <- function(table) {
  data <- simulated(table, unmarkedFrameOccuFP, type = c(0, 0, 4))
  -occuFP(~ wind + day, ~1, ~1, ~ elevation + forest, data)@negLogLike
}

species <- function(table) {
  unname(sapply(split(table, factor(table$species, unique(table$species))), function(own) {
    data <- single_season(own, c("elev", "forest"), c("date", "dur"))
    -occu(~ date + I(date^2) + dur ~ elev + I(elev^2) + forest, data)@negLogLike
  }))
}

parametric_bootstrap <- function(table) {
  fit <- colext(~1, ~ season - 1, ~ season - 1, ~ season - 1, multi_season(table))
  parboot(fit, coef, nsim = 19, parallel = FALSE) # 20 fits in all
  -fit@negLogLike
}

leave_one_out <- function(table) {
  unlist(lapply(split(table, table$species), function(own) {
    sapply(seq_len(nrow(own)), function(row) {
      fit <- MASS::glm.nb(count ~ depth + velocity + offset(log(q * area)), own[-row, ])
      sum(coef(fit) * c(1, own$depth[row], own$velocity[row]))
    })
  }), use.names = FALSE)
}

arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[2])
seconds <- numeric(as.integer(arguments[3]))
for (i in seq_along(seconds)) {
  seconds[i] <- system.time(answer <- suppressWarnings(get(arguments[1])(table)))[["elapsed"]]
}
cat("\n", jsonlite::toJSON(list(seconds = seconds, answer = answer), digits = NA), "\n")
