//! Makes a home one of several replicas that share a vault and a lock.
