# Runs the published model with a point mass in JAGS, and prints the CPU-seconds of the kept sweeps.
#   Rscript jags.R jags TABLE KEPT OUTPUT
suppressMessages(library(rjags))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.table(arguments[2], header = TRUE)
kept <- as.integer(arguments[3])
pair <- as.integer(factor(paste(table$Cluster, table$Outcome)))
group <- as.integer(factor(table$Outcome.Grp))[match(seq_len(max(pair)), pair)]

# Row 1 of each array is gamma's, and the others are the treatments'.
model <- "model {
  for (i in 1:length(count)) {
    count[i] ~ dpois(exposure[i] * exp(gamma[pair[i]] + theta[arm[i], pair[i]]))
  }
  for (p in 1:length(group)) {
    gamma[p] ~ dnorm(mu[1, group[p]], precision[1, group[p]])
    theta[1, p] <- 0
    for (t in 2:n_arms) {
      slab[t, p] ~ dnorm(mu[t, group[p]], precision[t, group[p]])
      is_zero[t, p] ~ dbern(pi[t - 1, group[p]])
      theta[t, p] <- (1 - is_zero[t, p]) * slab[t, p]
    }
  }
  for (t in 1:n_arms) {
    top[t] ~ dnorm(0, 0.1)
    top_precision[t] ~ dgamma(3, 1)
    for (g in 1:max(group)) {
      mu[t, g] ~ dnorm(top[t], top_precision[t])
      precision[t, g] ~ dgamma(3, 1)
    }
  }
  for (t in 1:(n_arms - 1)) {
    alpha[t] ~ dexp(1) T(1, )
    beta[t] ~ dexp(1) T(1, )
    for (g in 1:max(group)) { pi[t, g] ~ dbeta(alpha[t], beta[t]) }
  }
}"
data <- list(
  count = table$Count, exposure = table$Exposure, pair = pair, group = group,
  arm = table$Trt.Grp, n_arms = max(table$Trt.Grp)
)
start <- list(
  gamma = as.vector(log((tapply(table$Count, pair, sum) + 0.5) / tapply(table$Exposure, pair, sum))),
  .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1
)
chain <- jags.model(textConnection(model), data, start, n.adapt = 500, quiet = TRUE)
names <- c("gamma", "theta", "mu", "precision", "top", "top_precision", "pi", "alpha", "beta")
used <- system.time(draws <- jags.samples(chain, names, kept, progress.bar = "none"))
writeBin(unlist(lapply(draws, function(x) t(matrix(x, ncol = kept))), use.names = FALSE), arguments[4])
cat("\nRESULT", used[["user.self"]], "\n")
