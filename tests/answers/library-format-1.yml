# Answers to security questionnaires, for a company that runs Stockade.
# `stockade answers verify` holds each against your install; one that is false there is never filled in.
# `short` answers every yes-or-no question in `asked_as`, so word those the same way round.
# Entries marked `company: true` stay blank until you write their `answer`.

- id: executes-customer-code
  asked_as:
    - Do you execute customer-supplied code?
    - Does the service run untrusted code?
    - Is untrusted code processed on shared infrastructure?
    - Can customers upload and run their own code on the platform?
    - Do you run third-party or user-supplied code?
  short: "Yes"
  answer: >
    Running it is what the service is for. Each execution gets a small virtual machine with its own
    Linux kernel, which is destroyed afterwards.
  checks: [microvms]
  evidence: [stockade_hostd/vmm/protocol.py]
  last_verified: 2026-12-25

- id: isolation-boundary
  asked_as:
    - What is the isolation boundary between customer workloads?
    - How is untrusted customer code isolated or sandboxed?
    - Do you use hardware virtualization to isolate workloads?
    - Does each customer workload run in its own virtual machine?
  short: "Yes"
  answer: >
    Each execution runs in its own hardware-virtualised microVM, so customers never share a kernel. The
    hypervisor process is unprivileged, confined by a system-call filter and limited in CPU and memory.
    The record of each execution names the boundary that it ran behind.
  checks: [hardware-virtualisation, no-exceptions:isolation]
  evidence: [stockade_hostd/vmm, stockade_auditd/controls/isolation.py]
  last_verified: 2026-12-25

- id: tenant-separation
  asked_as:
    - How are tenants separated?
    - How are tenants separated, logically or physically?
    - Is customer data logically separated from other customers?
    - Describe your multi-tenant isolation model and architecture.
    - How is customer data segregated between tenants?
  short: "Yes"
  answer: >
    Logically, in layers. Every request is checked against the organisation that owns the resource. Each
    sandbox has its own kernel, disk and network namespace, and cannot address another. Stored snapshots
    are encrypted under each organisation's own key.
  caveats:
    - Physical hosts are shared between customers.
  checks: [hardware-virtualisation, sealed-storage, no-exceptions:isolation, no-exceptions:access]
  evidence: [stockade_gateway/sandboxes/catalog.py, stockade_netd]
  last_verified: 2026-12-25

- id: shared-hosts
  volunteered: true
  asked_as:
    - Do different customers share physical hardware?
    - Are physical hosts or servers shared between tenants?
    - Is the service multi-tenant?
  short: "Yes"
  answer: >
    Sandboxes of different customers can run on one host, and so share its processors and their caches.
  checks: [microvms]
  evidence: [stockade_gateway/hosts]
  last_verified: 2026-12-25

- id: encryption-at-rest
  asked_as:
    - Is customer data encrypted at rest?
    - Do you encrypt stored data?
    - How is data encrypted at rest?
    - What encryption algorithm is used for data at rest?
  short: "Yes"
  answer: >
    Snapshots, hibernated sandboxes, detached volumes and secrets are encrypted with AES-256-GCM, each
    under its own key. The working disks of running sandboxes rely on the hosts' disk encryption.
  caveats:
    - A snapshot is a copy of a machine's memory, so it holds any credential that was loaded when it was taken.
  checks: [sealed-storage, disk-encryption, no-exceptions:encryption]
  evidence: [stockade_snapshotd, stockade_auditd/controls/encryption.py]
  last_verified: 2026-12-25

- id: memory-snapshots
  volunteered: true
  asked_as:
    - Are memory snapshots encrypted?
    - How are VM snapshots and memory images protected?
    - Can snapshots contain secrets or customer data?
  short: "Yes"
  answer: >
    A snapshot holds everything that was in the machine's memory and on its disk, credentials included, so
    fetch those after a restore and not before a snapshot. It is stored, and cached on hosts, only as
    AES-256-GCM ciphertext under a key of its own. It lasts until it is deleted; one whose sandbox merely
    expired is removed after 7 days by default.
  checks: [sealed-storage]
  evidence: [stockade_snapshotd, stockade_gateway/deletions]
  last_verified: 2026-12-25

- id: key-management
  asked_as:
    - How are encryption keys managed?
    - Describe your encryption key management and rotation.
    - Can encryption keys be rotated?
  short: "Yes"
  answer: >
    A root key wraps one key for each organisation, which wraps one for each stored object. Rotation wraps
    the keys again and leaves the data in place. Hosts are given one object's key when they need it.
  checks: [root-key, sealed-storage]
  evidence: [stockade_gateway/keys]
  last_verified: 2026-12-25

- id: customer-managed-keys
  asked_as:
    - Do you support customer-managed encryption keys?
    - Can customers bring their own key (BYOK)?
    - Do you use a KMS or key management service?
  short: "Yes"
  answer: >
    The root key is held in a key management service, and an organisation can have its own key there wrap
    its data instead. Disabling that key stops its snapshots and volumes from opening.
  checks: [root-key-in-kms]
  evidence: [stockade_gateway/keys]
  last_verified: 2026-12-25

- id: encryption-in-transit
  asked_as:
    - Is customer data encrypted in transit?
    - Do you use TLS to protect data in transit?
    - How is data encrypted in transit?
  short: "Yes"
  answer: >
    The API is served over TLS, and refuses to listen on a network without it. What a customer's own code
    sends is encrypted only if that code encrypts it.
  checks: [tls]
  evidence: [stockade_services/tls.py]
  last_verified: 2026-12-25

- id: fips
  asked_as:
    - Do you use FIPS 140-2 or 140-3 validated cryptographic modules?
    - Is your encryption FIPS validated?
    - Is your cryptography FIPS 140 compliant?
  short: "No"
  answer: >
    The algorithms are standard ones, but the libraries that perform them do not run as validated modules.
    The evidence pack lists each library in use.
  checks: [no-fips-mode]
  evidence: [stockade_services/announcement.py]
  last_verified: 2026-12-25

- id: logging-and-retention
  asked_as:
    - What do you log, and for how long?
    - How long are audit logs retained?
    - What is your log retention period?
    - Do you maintain audit logs of security events?
    - Are audit logs retained for at least one year?
  short: "Yes"
  answer: >
    Who created, used and deleted each sandbox, on which image and host, and each change of keys and
    policy: one year. Resource counters: 90 days. Request metadata, and the host names that sandboxes
    tried to reach: 30 days. Commands, their output, file names and file contents are not logged.
  caveats:
    - The output of an image build is kept for its owner, with declared secrets masked.
  checks: [default-retention, passes:complete-logging]
  evidence: [stockade_auditd/records.py, stockade_services/events.py]
  last_verified: 2026-12-25

- id: log-integrity
  asked_as:
    - Are audit logs tamper-evident?
    - How are audit logs protected against tampering or modification?
    - How do you ensure log integrity?
    - Are logs protected from tampering?
  short: "Yes"
  answer: >
    Each organisation's log is a Merkle tree with signed checkpoints, and can be verified offline.
  caveats:
    - We hold the signing key, so only a checkpoint that you keep would expose a log that we rewrote.
  checks: [signed-log, passes:complete-logging]
  evidence: [stockade/verify/export.py, stockade_auditd/signing.py]
  last_verified: 2026-12-25

- id: log-export
  asked_as:
    - Can customers export audit logs?
    - Can audit logs be exported or sent to a SIEM?
    - Do customers have access to their audit logs?
    - Do you support SIEM integration?
  short: "Yes"
  answer: >
    Customers can search and export their whole log as JSON Lines or OCSF, or have it pushed to a signed
    webhook.
  checks: [signed-log]
  evidence: [stockade_auditd/export.py, stockade_auditd/ocsf.py]
  last_verified: 2026-12-25

- id: staff-access
  volunteered: true
  asked_as:
    - Can your staff access customer environments?
    - Do employees have access to customer data?
    - How is staff access to customer data controlled and logged?
  short: "Yes"
  answer: >
    Through the API a named operator reaches a sandbox only by break-glass, with a reason and an expiry.
    That, and any key that an operator makes for a customer, appears in the customer's own log. There is
    no impersonation.
  caveats:
    - Someone with root on a host can read the memory and disks of its running sandboxes, and that is not in this log.
  checks: [signed-log, no-exceptions:access]
  evidence: [stockade_gateway/identity/operators.py, stockade_auditd/controls/access.py]
  last_verified: 2026-12-25

- id: confidential-computing
  volunteered: true
  asked_as:
    - Is data encrypted in use or in memory?
    - Do you use confidential computing?
  short: "No"
  answer: A running sandbox's memory is not encrypted against its host.
  checks: [microvms]
  evidence: [stockade_hostd/vmm]
  last_verified: 2026-12-25

- id: api-keys
  asked_as:
    - How is API access authenticated?
    - How are API keys or tokens stored and protected?
    - Can API keys be scoped, expired and revoked?
    - Are API tokens stored hashed?
  short: "Yes"
  answer: >
    Every call needs an API key. Keys are stored as hashes and shown once. Each has scopes, can have an
    expiry and can be revoked, and failed attempts are logged.
  checks: [signed-log, no-exceptions:access]
  evidence: [stockade_gateway/identity/api_keys.py, stockade_gateway/identity/authentication.py]
  last_verified: 2026-12-25

- id: deletion
  asked_as:
    - What is your data deletion SLA?
    - How is customer data deleted?
    - Describe your data deletion process.
    - Can customers delete their data on request?
    - Is customer data deleted upon contract termination?
  short: "Yes"
  answer: >
    A delete stops the machine before the call returns. A job then removes its disk, snapshots, hibernated
    image, their keys and their cached copies, and issues a receipt once it has checked that they are gone.
    Terminating an organisation does this for all of its content and destroys its key.
  caveats:
    - Forks keep running unless the delete includes them.
    - A sandbox that merely expires leaves its snapshots for 7 days by default.
    - Audit records stay for their retention period.
    - A database backup can hold a wrapped key until it expires, and the receipt gives that date.
  checks: [sealed-storage, no-exceptions:deletion]
  evidence: [stockade_gateway/deletions, stockade_auditd/controls/deletion.py]
  last_verified: 2026-12-25

- id: workload-lifetime
  asked_as:
    - How long do sandboxes or workloads live?
    - Are execution environments destroyed after use?
    - Are workloads ephemeral?
  short: "Yes"
  answer: >
    Each sandbox has a deadline, five minutes by default, which its host enforces by itself. One can be
    kept without a deadline only by an organisation that has been given that permission.
  checks: [microvms, no-exceptions:ttl]
  evidence: [stockade_hostd, stockade_auditd/controls/ttl.py]
  last_verified: 2026-12-25

- id: egress
  asked_as:
    - Is outbound network traffic denied by default?
    - Is outbound network access from workloads restricted?
    - How is egress traffic controlled or filtered?
    - Do you filter or control egress traffic?
    - Do you restrict egress traffic?
  short: "Yes"
  answer: >
    A sandbox reaches nothing unless a policy allows the destination, and that covers name look-ups too.
    Other sandboxes, the host and link-local addresses cannot be allowed. Denials are logged.
  checks: [microvms, default-deny, no-exceptions:egress]
  evidence: [stockade_netd, stockade_gateway/egress]
  last_verified: 2026-12-25

- id: approved-images
  asked_as:
    - How do you ensure that only approved images run?
    - Are only approved images allowed to run?
    - Are workload images signed and verified?
  short: "Yes"
  answer: >
    A sandbox starts only from a signed, approved generation of an image, which its host verifies, or from
    a snapshot of one. Refusals are logged.
  caveats:
    - Customers can install what they like inside their own sandbox.
  checks: [microvms, no-exceptions:approved-images]
  evidence: [stockade_gateway/templates/registry.py, stockade_guest/images/signing.py]
  last_verified: 2026-12-25

- id: image-scanning
  asked_as:
    - Do you scan images for vulnerabilities?
    - How are base images scanned and patched?
    - Do you produce an SBOM for images?
  short: "Yes"
  answer: >
    Each generation of a sandbox image has a bill of materials and is scanned when it is built and on a
    schedule. Findings have deadlines by severity, and are fixed by building the image again.
  caveats:
    - This covers sandbox images, not the hosts.
  checks: [passes:image-freshness]
  evidence: [stockade_gateway/templates/scans.py]
  last_verified: 2026-12-25

- id: time-synchronisation
  asked_as:
    - Are system clocks synchronized?
    - Are log timestamps taken from a reliable time source?
  short: "Yes"
  answer: >
    Records are dated by hosts whose clocks are synchronised, never by a sandbox. A restored sandbox has its
    clock set before its first command.
  checks: [passes:clock-integrity]
  evidence: [stockade_auditd/controls/clock_integrity.py]
  last_verified: 2026-12-25

- id: attestations
  company: true
  asked_as:
    - Do you hold SOC 2, ISO 27001, or a recent penetration test?
    - Do you have a SOC 2 Type II report?
    - Are you ISO 27001 certified?
    - Are you FedRAMP authorized, or HIPAA or PCI DSS compliant?
    - Which security certifications or attestations do you hold?

- id: penetration-test
  company: true
  asked_as:
    - Do you perform annual third-party penetration tests?
    - When was your last penetration test?

- id: data-residency
  company: true
  asked_as:
    - Where is customer data processed?
    - In which countries or regions is customer data stored?
    - Do you offer data residency options?

- id: subprocessors
  company: true
  asked_as:
    - What happens when you change subprocessors?
    - Do you maintain a list of subprocessors?
    - Do you notify customers of subprocessor changes?

- id: incident-response
  company: true
  asked_as:
    - Do you have a documented incident response process?
    - Do you have an incident response plan?
    - How quickly do you notify customers of a security breach?

- id: vulnerability-disclosure
  company: true
  asked_as:
    - How do you handle vulnerability disclosure?
    - Do you have a bug bounty or responsible disclosure program?

- id: single-sign-on
  company: true
  asked_as:
    - Do you support single sign-on (SSO) or SAML?
    - Is multi-factor authentication (MFA) required?

- id: personnel
  company: true
  asked_as:
    - Do you perform background checks on employees?
    - Do employees receive security awareness training?

- id: continuity
  company: true
  asked_as:
    - Do you have a business continuity and disaster recovery plan?
    - Are backups performed and restores tested regularly?
    - Are backups included in deletion?
