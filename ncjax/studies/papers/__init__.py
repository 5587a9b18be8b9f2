"""The published experiments. Each module's `run(options)` trains through the public API and returns a `Report`."""

# Name: what it shows, and about how much CPU time a first, full run takes. Kept here so that listing loads no JAX.
EXPERIMENTS = {
    "table1": ("2003 Table 1: error at γ = 0, 0.5 and 1 on breast cancer and heart", "12 s"),
    "bounds": ("2003 Figure 1: the upper bounds on λ and γ, and the joint bound", "7 s"),
    "strength": ("2003 Figure 2: error against γ from 0 to 2, both sets and input scalings", "2 min"),
    "phoneme": ("2005 Figures 1 to 3: both penalties on Phoneme, and Liu's rule at a longer step", "3 min"),
    "covariance": ("2003 §3: bias, variance, covariance and ambiguity against strength", "9 s"),
    "best-strength": ("2003 §2.3 and §3: the best strength against ensemble size and noise", "11 s"),
    "single-network": ("2003 §4: at λ = 1 the ensemble is one large network", "6 s"),
    "stability": ("2003 §2.3: where error runs away, against both bounds", "35 s"),
    "runaway": ("2003 §2.3's open question: why error runs away, where, and a remedy", "40 s"),
    "family": ("2003 §5: NC beside the Ambiguity Family and the baselines", "6 min"),
    "active-learning": ("2003 §5: choosing rows by ambiguity on a square wave", "13 s"),
    "combiners": ("2005 §5: NC under a median or a vote, with clean and corrupted targets", "3 min"),
    "resampling": ("NC and bagging together: bias, variance and diversity on four real tables", "1 min"),
    "unlabelled": ("members that part, or agree, on unlabelled rows", "1 min"),
    "deep": ("one budget of weights on Fashion-MNIST: one network, members, or heads on a trunk", "12 min"),
}
