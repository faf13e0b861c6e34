# Runs an installed R bhpm as a peer, and prints one line of figures.
#   Rscript bhpm.R job TABLE POINT_MASS SHARE_OF_DEFAULT_LENGTH
#   Rscript bhpm.R draws TABLE POINT_MASS CHAINS BURNIN KEPT OUTPUT
suppressMessages(library(bhpm))
arguments <- commandArgs(trailingOnly = TRUE)
fit <- if (as.logical(arguments[3])) bhpm.pm else bhpm.npm
set.seed(1)

if (arguments[1] == "job") {
  seconds <- system.time({
    share <- as.numeric(arguments[4])
    table <- read.table(arguments[2], header = TRUE)
    raw <- fit(table, burnin = share * formals(fit)$burnin, iter = share * formals(fit)$iter)
    bhpm.convergence.diag(raw)
    bhpm.summary.stats(raw, 0.95)
    bhpm.ptheta(raw)
  })[["elapsed"]]
  peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
  cat("\nRESULT", seconds, gsub("[^0-9]", "", peak), "\n")
} else {
  size <- as.integer(arguments[4:6])
  table <- read.table(arguments[2], header = TRUE)
  used <- system.time(
    raw <- fit(table, nchains = size[1], burnin = size[2], iter = size[2] + size[3])
  )
  # Each array is indexed [chain, ..., draw]; write them as [parameter, chain, draw].
  output <- file(arguments[7], "wb")
  for (name in as.character(raw$monitor$variable[raw$monitor$monitor == 1])) {
    draws <- array(raw[[name]], c(size[1], length(raw[[name]]) / size[1] / size[3], size[3]))
    for (i in seq_len(dim(draws)[2])) writeBin(as.vector(t(draws[, i, ])), output)
  }
  close(output)
  cat("\nRESULT", used[["user.self"]], "\n")
}
