"""What does not depend on an install: each control's mechanism, and what it leaves to people."""

from typing import NamedTuple

PARTIES = {
    "platform": "Stockade, the software",
    "operator": "whoever runs this install",
    "customer": "an org that uses it",
}


class Duties(NamedTuple):
    platform: str
    operator: str
    customer: str | None


DUTIES = {
    "isolation": Duties(
        "Starts each sandbox in a virtual machine of its own, with its own kernel and network namespace, and "
        "records which boundary ran it.",
        "Gives hosts hardware virtualisation, patches their kernels and hypervisor, and limits who has root.",
        "Uses a separate sandbox for work that must be kept apart.",
    ),
    "complete-logging": Duties(
        "Stores a sandbox's record before its guest runs. Keeps each org's records in an append-only Merkle "
        "tree, signs its checkpoints, and erases a record only when its period is over.",
        "Sets the retention periods, guards the signing key, and gives the log an archive and witnesses.",
        "Pins the log's key, keeps or cosigns checkpoints, reviews the log, and logs what its guests do.",
    ),
    "ttl": Duties(
        "Has each host end its own sandboxes at their deadlines, whether or not the gateway is running.",
        "Sets each org's limits, and decommissions a host that is gone for good.",
        "Chooses lifetimes, and deletes persistent sandboxes that are no longer needed.",
    ),
    "deletion": Duties(
        "Reclaims an ended machine's memory and disk. For a delete, it destroys the data's key, removes the "
        "copies, checks that they are gone and records a receipt.",
        "Expires backups, disposes of disks, and acts on alerts of overdue deletions.",
        "Deletes snapshots, volumes and databases that are no longer needed, and any copies taken out.",
    ),
    "approved-images": Duties(
        "Starts machines only from signed images that the registry has approved, or from their snapshots.",
        "Approves, retires and revokes the official images.",
        "Sets the approval policy for its own images, and answers for what it installs in a sandbox.",
    ),
    "image-freshness": Duties(
        "Scans images' packages against advisories, and gives each finding a deadline by its severity.",
        "Sets up the scanner, keeps its advisories recent, and rebuilds the official images in time.",
        "Rebuilds its own images, moves sandboxes to new generations, and decides on its images' findings.",
    ),
    "egress": Duties(
        "Filters each sandbox's outbound traffic on its host, outside the guest, by the policy that it was "
        "given, and records the policy and the connections.",
        "Sets each org's ceiling, and protects the network around the hosts.",
        "Keeps its allow-lists narrow, and reviews denied connections.",
    ),
    "encryption": Duties(
        "Seals snapshots, detached volumes and databases' backups, each under its own key, which its org's "
        "key wraps. It records hosts' disk encryption and does not provide it.",
        "Encrypts hosts' disks and the two databases, guards the root key, and supplies TLS certificates and "
        "any validated cryptographic module.",
        "Chooses the cryptography inside its guests, and guards its own KMS key if it brings one.",
    ),
    "access": Duties(
        "Checks a key's org, scopes and expiry on each request, and stores keys only as hashes. An operator "
        "reaches a sandbox through the API only under break-glass, which the org's log records.",
        "Adds and removes operators, reviews their access, and gives a reason for each break-glass grant.",
        "Gives keys the least scopes, stores them safely, and reviews, rotates and revokes them.",
    ),
    "second-factor": Duties(
        "Signs people in by OpenID Connect, records whether the provider saw a second factor, and refuses "
        "them without one where the policy demands it.",
        "Sets the operators' provider, has it check a second factor, and keeps keys for emergencies only.",
        "Sets its own provider, demands a second factor, and keeps API keys for programs.",
    ),
    "leavers": Duties(
        "Records each key's owner, asks their provider about them every few minutes, suspends their keys "
        "when it stops vouching for them, and revokes the keys when they are removed.",
        "Disables leavers at the operators' provider, and removes operators who have keys.",
        "Disables leavers at its provider, removes them, and revokes keys they held that nobody owns.",
    ),
    "clock-integrity": Duties(
        "Dates records by the host's clock and never a guest's, and sets a guest's clock before its first "
        "command.",
        "Synchronises each machine's clock with a trusted source.",
        None,
    ),
    "restore-test": Duties(
        "Backs up its databases and keys in one sealed file, and records each test restore of one.",
        "Schedules backups and tests, and keeps the backups and their key away from the install.",
        "Keeps its own copies of data that must outlast the loss of the object store.",
    ),
    "change-management": Duties(
        "Records the commit that each service runs. Its gate demands a security impact record for a change "
        "to the boundary.",
        "Runs the gate as a required check on a protected branch, records its results, and deploys only "
        "commits that passed.",
        "Controls changes to its own code, images and policies.",
    ),
}
