# stockade-answers 2
# Answers to security questionnaires, for a company that runs Stockade.
# `stockade answers verify` holds each against your install; one that is false there is never filled in.
# `short` answers every yes-or-no question in `asked_as`. Give one that is put the other way its own entry.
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
  evidence: [stockade_hostd/vmm]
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
  checks: [hardware-virtualisation, passes:isolation]
  evidence: [stockade_hostd/vmm, stockade_evidence]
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
  checks: [hardware-virtualisation, sealed-storage, passes:isolation, passes:access]
  evidence: [stockade_gateway/sandboxes, stockade_netd]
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
  customer: Fetch credentials after a restore, so that no snapshot holds them.
  checks: [sealed-storage, disk-encryption, passes:encryption]
  evidence: [stockade_snapshotd, stockade_evidence]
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
  customer: Manage your KMS key, its policy and its rotation.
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
  customer: Encrypt what your own code sends from a sandbox.
  checks: [tls]
  evidence: [stockade_services]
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
  evidence: [stockade_services]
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
  period_days: 365
  evidence: [stockade_auditd, stockade_services]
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
  customer: Keep signed checkpoints of your log where we cannot reach them.
  checks: [signed-log, passes:complete-logging]
  evidence: [stockade_evidence, stockade_auditd]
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
  customer: Export the log, or add a webhook, and keep it for as long as you need.
  checks: [signed-log]
  evidence: [stockade_auditd]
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
  checks: [signed-log, passes:access]
  evidence: [stockade_gateway/identity, stockade_evidence]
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
  customer: >
    Give each person and program its own key, set expiries, and revoke keys that are no longer needed.
  checks: [signed-log, passes:access]
  evidence: [stockade_gateway/identity]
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
  customer: Delete what you no longer need, and keep the receipts.
  checks: [sealed-storage, passes:deletion]
  evidence: [stockade_gateway/deletions, stockade_evidence]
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
  checks: [microvms, passes:ttl]
  evidence: [stockade_hostd, stockade_evidence]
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
  customer: Decide which destinations your sandboxes may reach.
  checks: [microvms, default-deny, passes:egress]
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
  customer: Approve, retire and revoke your own images.
  checks: [microvms, passes:approved-images]
  evidence: [stockade_gateway/templates, stockade_guest]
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
  customer: Rebuild your own images, or accept their findings, before the deadlines.
  checks: [passes:image-freshness]
  evidence: [stockade_gateway/templates]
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
  evidence: [stockade_evidence]
  last_verified: 2026-12-25

- id: interfaces
  asked_as:
    - Does the service have an API?
    - Which interfaces does the service offer?
  short: "Yes"
  answer: It has an HTTP and gRPC API, a Python SDK, a command line and a web console.
  checks: [same-release]
  evidence: [stockade, stockade_gateway/console]
  last_verified: 2026-12-30

- id: customer-content
  asked_as:
    - Does the service process or store customer data?
    - What customer data does the service hold?
  short: "Yes"
  answer: >
    It holds whatever customers put into their sandboxes, snapshots, volumes, databases and secrets, which
    can be personal or regulated data. It does not classify that content.
  customer: Decide what data your workloads are given.
  checks: [same-release]
  evidence: [stockade_gateway/sandboxes]
  last_verified: 2026-12-30

- id: data-export
  asked_as:
    - Can customers retrieve their data through an API?
    - Can customers export their data?
  short: "Yes"
  answer: >
    Customers can download the files of their sandboxes and attached volumes through the API, dump their
    PostgreSQL databases with the usual tools, and export their audit log.
  caveats:
    - A memory snapshot can be restored but not downloaded, and a stored secret is never returned.
  customer: Export what you need before you delete it.
  checks: [same-release]
  evidence: [stockade]
  last_verified: 2026-12-30

- id: architecture-diagram
  asked_as:
    - Can you provide an architecture diagram?
    - Do you maintain data flow diagrams?
  short: "Yes"
  answer: >
    Each evidence pack has a diagram of the service's components and the flows between them, and a table
    of where each kind of data rests and under which keys. Both are drawn from the recorded configuration.
  caveats:
    - They do not show the hosting provider's network.
  checks: [sealed-storage, root-key, signed-log]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: data-lifecycle
  asked_as:
    - How is customer data protected throughout its lifecycle?
  short: "Yes"
  answer: >
    Data arrives over TLS and is processed in a microVM of its own. It rests under AES-256-GCM or on
    encrypted disks, and a delete erases its key and ends in a checked receipt.
  caveats:
    - A running sandbox's memory is not encrypted against its host.
  customer: Decide what data your workloads are given, and when it is deleted.
  checks: [tls, hardware-virtualisation, sealed-storage, disk-encryption, passes:encryption, passes:deletion]
  evidence: [stockade_snapshotd, stockade_gateway/deletions]
  last_verified: 2026-12-30

- id: standard-algorithms
  asked_as:
    - Do you use industry-standard encryption algorithms?
    - Which cryptographic algorithms do you use?
  short: "Yes"
  answer: >
    Stored customer content is sealed with AES-256-GCM under keys derived with HKDF-SHA256. The log is
    signed with Ed25519 and ECDSA P-256, and the API uses TLS.
  caveats:
    - The libraries do not run as FIPS-validated modules.
  checks: [sealed-storage, signed-log, tls]
  evidence: [stockade_services]
  last_verified: 2026-12-30

- id: key-generation
  asked_as:
    - How are encryption keys generated?
  short: "Yes"
  answer: >
    Encryption keys are 256 bits from the operating system's cryptographic random generator. Signing keys
    are made by OpenSSL.
  caveats:
    - The libraries do not run as FIPS-validated modules.
  checks: [sealed-storage, root-key, signed-log]
  evidence: [stockade_services]
  last_verified: 2026-12-30

- id: key-separation
  asked_as:
    - Does each customer have its own encryption key?
    - Is each cryptographic key used for a single purpose?
  short: "Yes"
  answer: >
    Each organisation has its own key, and each stored object its own data key under that. The log, images
    and certificates are signed with separate keys. A host is given only the data key that a call needs,
    and keeps it in memory.
  checks: [root-key, sealed-storage, signed-log]
  evidence: [stockade_gateway/keys]
  last_verified: 2026-12-30

- id: key-states
  asked_as:
    - Do encryption keys have an expiry date?
    - Does the service rotate encryption keys automatically on a schedule?
  short: "No"
  answer: >
    The service's encryption keys are either in use or destroyed. They have no cryptoperiod or expiry, and
    no pre-activated, suspended, archived or decrypt-only state. An administrator can rotate an
    organisation's key at any time, and an operator the root key.
  caveats:
    - A key in an external key management service has whatever states that service gives it.
  customer: Rotate your organisation's key as often as your policy demands.
  checks: [same-release]
  evidence: [stockade_gateway/keys]
  last_verified: 2026-12-30

- id: key-events
  asked_as:
    - Are key management events logged?
  short: "Yes"
  answer: >
    The root key in use, each rotation or change of an organisation's key, and each rotation of the root
    and signing keys are recorded. Deletion receipts record the destruction of data keys. The evidence
    pack reports the keys, the libraries and the result of an encryption control.
  caveats:
    - Each single use of a key is not logged.
  checks: [root-key, passes:complete-logging]
  evidence: [stockade_gateway/keys, stockade_auditd]
  last_verified: 2026-12-30

- id: service-identities
  asked_as:
    - Do internal services authenticate each other?
    - Do you use mutual TLS between services?
  short: "Yes"
  answer: >
    Between machines, the service's components speak only mutual TLS, with certificates from its own
    authority that name each machine and its role. On one machine they use Unix sockets.
  caveats:
    - Databases and object stores are reached with credentials of their own.
  checks: [same-release]
  evidence: [stockade_services]
  last_verified: 2026-12-30

- id: secure-protocols
  asked_as:
    - Is data imported and exported over secure, standard protocols?
  short: "Yes"
  answer: >
    The service is managed, and data is brought in and taken out, over HTTPS and gRPC with TLS 1.2 or
    later. Managed databases accept only TLS.
  caveats:
    - What a customer's own code sends is encrypted only if that code encrypts it.
  customer: Encrypt what your own code sends from a sandbox.
  checks: [tls, same-release]
  evidence: [stockade_services]
  last_verified: 2026-12-30

- id: network-monitoring
  asked_as:
    - Is network traffic from workloads logged?
  short: "Yes"
  answer: >
    Each sandbox's outbound connections, allowed or denied, are recorded by destination. Connections into
    a sandbox and requests to the API are recorded with their caller. Sandboxes cannot address each other.
  caveats:
    - The content of traffic is not inspected, and the hosts' own traffic is not covered.
  customer: Review your sandboxes' egress records.
  checks: [default-deny, passes:egress, passes:complete-logging]
  evidence: [stockade_netd]
  last_verified: 2026-12-30

- id: network-restrictions
  asked_as:
    - Are network connections limited to those that are authorised?
  short: "Yes"
  answer: >
    A connection into a sandbox needs a key or a signed URL, and one out of it needs an entry in an egress
    policy. The service's machines admit each other by certificate. Each entry of a named policy records
    who approved it, when and why.
  caveats:
    - A hosted app is public unless its owner closes it, and a managed database admits whoever has its
      password.
    - This covers sandboxes and the service's components, not the network around the hosts.
  customer: Decide which destinations your sandboxes may reach, and give the reasons.
  checks: [default-deny, passes:egress, passes:access]
  evidence: [stockade_netd, stockade_gateway/egress]
  last_verified: 2026-12-30

- id: firewall
  asked_as:
    - Do you use a stateful firewall for workloads?
  short: "Yes"
  answer: >
    Each sandbox sits behind a stateful nftables firewall in a network namespace of its own. A change made
    to the rules from outside is repaired and raises an alert.
  caveats:
    - This covers sandboxes, not the network around the hosts.
  checks: [default-deny, passes:egress]
  evidence: [stockade_netd]
  last_verified: 2026-12-30

- id: access-levels
  asked_as:
    - Does the service support role-based access control?
    - Can customers define access levels?
  short: "Yes"
  answer: >
    Each key has scopes, which an organisation's administrator chooses: running workloads, reading the
    log, or administration. No scope implies another, and each request is checked against them and against
    the resource's owner. Each secret, database and app also names who may use it, which at first is only
    its maker. With single sign-on, a person's groups give their scopes. Operators' keys are separate, and
    are refused on sandboxes.
  caveats:
    - An administrator can make a key with any scope of that organisation, and an operator can make one
      for any organisation; both are logged.
  customer: Give each key and group only the scopes that it needs.
  checks: [same-release, passes:access]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: access-provisioning
  asked_as:
    - Are changes to access rights logged?
  short: "Yes"
  answer: >
    Access is given by making a key with named scopes, and taken away by revoking it. Only an
    administrator or an operator can do either, and each change is recorded in the organisation's log with
    who made it, when and from which address.
  caveats:
    - This covers the service, not the company's other systems.
  customer: Decide who gets a key, and revoke it when they leave.
  checks: [passes:access, passes:complete-logging]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: unique-identities
  asked_as:
    - Is every action attributed to a unique identity?
  short: "Yes"
  answer: >
    Each key and each operator has an identifier of its own, which the log shows on what it does. An
    operator's name is never reused, and nobody can act as another's key. With single sign-on the log also
    names the person who signed in or owns the key, and how they were authenticated.
  caveats:
    - The service cannot tell whether people share a key.
  customer: Give each person and program its own key.
  checks: [passes:access, passes:complete-logging]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: privilege-limits
  asked_as:
    - Does the service enforce separation between privileged roles?
  short: "No"
  answer: >
    Administration is one scope, which covers keys, policies and encryption settings, and its holder can
    make a key with every scope. Operators have one role. Nothing makes such keys expire, or demands a
    second person. Only sessions of single sign-on, and break-glass access to a sandbox, are limited in time.
  customer: Keep administrators' keys few, and give them expiries.
  checks: [own-sign-in]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: break-glass
  asked_as:
    - Is there a defined procedure for emergency staff access?
  short: "Yes"
  answer: >
    An operator reaches a sandbox through the API by break-glass, which needs a reason and lasts 15
    minutes by default and 4 hours at most. The grant and each use are in the customer's own log, and the
    customer can revoke it.
  caveats:
    - An operator can also make an ordinary key for an organisation, which its log shows.
    - Someone with root on a host can read its running sandboxes, and that is not in this log.
  checks: [signed-log, passes:access]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: customer-approval
  asked_as:
    - Must the customer approve staff access in advance?
  short: "No"
  answer: >
    The service does not ask the customer before an operator breaks glass or makes a key for their
    organisation. The customer sees either in their own log, and can revoke it.
  customer: Watch your log for these events.
  checks: [same-release]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: local-authentication
  asked_as:
    - Does the service have its own built-in authentication?
  short: "Yes"
  answer: >
    Users, administrators and operators authenticate with random API keys that the service issues. It
    stores their hashes, and each can be revoked.
  customer: Keep your keys secret.
  checks: [same-release]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: federation
  asked_as:
    - Can the service be integrated with a directory or identity provider?
  short: "Yes"
  answer: >
    People sign in to the console and the command line through an OpenID Connect provider. Each
    organisation can set its own, and map its groups to scopes. CI jobs and pods can exchange their own
    OpenID tokens for short-lived keys.
  caveats:
    - SAML, LDAP and SCIM are not supported, and API keys work beside single sign-on.
  customer: Set your provider, and choose what each group may do.
  checks: [own-sign-in]
  evidence: [stockade_gateway/sign_in]
  last_verified: 2026-12-30

- id: directories
  asked_as:
    - Can the service read accounts from LDAP or SCIM?
  short: "No"
  answer: >
    The service's only link to other identity systems is single sign-on by OpenID Connect. It reads a
    person's identifier, name and groups, and no other attribute. It has no second factor of its own, so
    without single sign-on people use API keys alone.
  checks: [own-sign-in]
  evidence: [stockade_gateway/sign_in]
  last_verified: 2026-12-30

- id: second-factor-offered
  asked_as:
    - Can a customer demand a second factor of its own people?
  short: "Yes"
  answer: >
    An organisation can demand that its identity provider has checked a second factor. A sign-in without
    one is then refused, and the console takes no API key.
  caveats:
    - The provider checks the factor. The API still takes keys, which are for programs.
  customer: Set your provider, and turn the demand on.
  checks: [own-sign-in]
  evidence: [stockade_gateway/sign_in]
  last_verified: 2026-12-30

- id: second-factor
  asked_as:
    - Does signing in to the service take a second factor?
  short: "Yes"
  answer: >
    People sign in through an identity provider that checks a second factor. The log records that for each
    sign-in, and a control holds each sign-in and each operator's act in the log against it.
  caveats:
    - Programs use API keys, and so can an organisation's administrator. Keys have no second factor.
    - This covers the service, not the company's other systems or root on its hosts.
  customer: Demand a second factor in your organisation's policy, and keep API keys for programs.
  checks: [passes:second-factor, no-key-alone]
  evidence: [stockade_gateway/sign_in]
  last_verified: 2026-12-30

- id: leavers
  asked_as:
    - Does a person's access to the service end when they leave?
  short: "Yes"
  answer: >
    The service asks each person's identity provider about them every few minutes. When it stops vouching
    for them, their sessions end and the keys that they own are suspended. Removing a person or an operator
    revokes those keys, and a control holds each removal against the log.
  caveats:
    - A key that was made without single sign-on has no owner, and must be revoked by hand.
    - This covers the service, not the company's other systems.
  customer: Disable leavers at your provider, and revoke any key of theirs that has no owner.
  checks: [passes:leavers, passes:complete-logging]
  evidence: [stockade_gateway/sign_in]
  last_verified: 2026-12-30

- id: password-rules
  asked_as:
    - Does the service enforce a password policy?
  short: "No"
  answer: >
    People have no passwords for the service, so it has no rules for their complexity, change or reset.
    They use their own identity provider, whose rules apply, or random API keys that the service generates,
    which can be given an expiry and replaced.
  customer: Set expiries on your keys.
  checks: [own-sign-in]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: credential-storage
  asked_as:
    - How are passwords and credentials stored?
  short: "Yes"
  answer: >
    People have no passwords for the service. API keys are random, and its database holds only their
    hashes. Managed databases' passwords are generated, stored under AES-256-GCM, checked by SCRAM and can
    be reset. An organisation's single sign-on secret and its people's refresh tokens are sealed.
  caveats:
    - The install's first keys, and the service's own database and single sign-on credentials, are in its
      files on the server.
    - This covers the service, not the company's other systems.
  customer: Keep your keys and database passwords secret.
  checks: [own-sign-in, root-key]
  evidence: [stockade_gateway/identity, stockade_gateway/databases]
  last_verified: 2026-12-30

- id: visible-passwords
  asked_as:
    - Can a managed database's password be read back?
  short: "Yes"
  answer: >
    A managed database's password is stored encrypted. The API returns it in plain text only to whoever
    made the database and to those whom an administrator has granted it; no scope is enough. Each grant is
    logged and is in the access review. A stored secret is never returned, and an API key is shown once.
  customer: Grant each database only to those who need it, and reset its password when you remove one.
  checks: [same-release]
  evidence: [stockade_gateway/databases, stockade_gateway/grants]
  last_verified: 2026-12-31

- id: hard-coded-credentials
  asked_as:
    - Does the service have default or hard-coded passwords?
  short: "No"
  answer: >
    The service ships with no default credential. Its keys and its managed databases' passwords are
    generated at random in each install.
  checks: [same-release]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: lockout
  asked_as:
    - Are accounts locked after failed sign-in attempts?
  short: "No"
  answer: >
    The service locks nothing after failed attempts. Keys are long and random, and refusals are logged. With
    single sign-on, the identity provider's own lockout applies.
  checks: [own-sign-in]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: idle-sessions
  asked_as:
    - Do sessions time out after inactivity?
  short: "No"
  answer: >
    A session ends at a fixed time, whether or not it is in use, and within 8 hours. With single sign-on the
    default is 4 hours, or one for operators, and it ends when the provider stops vouching for the person.
  checks: [own-sign-in]
  evidence: [stockade_gateway/console]
  last_verified: 2026-12-30

- id: groups
  asked_as:
    - Does the service keep user groups of its own?
  short: "No"
  answer: >
    The service keeps no groups of its own, and does not limit how many a person is in. With single sign-on
    it reads them from the identity provider, and an organisation maps up to 100 of them to scopes.
  checks: [own-sign-in]
  evidence: [stockade_gateway/identity]
  last_verified: 2026-12-30

- id: input-validation
  asked_as:
    - Does the service validate its input?
  short: "Yes"
  answer: >
    Requests are checked against typed schemas and limits of size. A refusal has a code and a message that
    names the cause.
  caveats:
    - What a customer's own code does with its input is not checked.
  checks: [same-release]
  evidence: [stockade_gateway]
  last_verified: 2026-12-30

- id: audit-records
  asked_as:
    - What does an audit record contain?
    - Do audit records include the user, time and source IP address?
  short: "Yes"
  answer: >
    Each record has the event, its time, the key or operator that acted, the caller's address, the
    resource and the outcome. Sign-ins, refusals, sandboxes' lives, the starts of commands, file
    transfers, and changes to keys and policies are recorded, from a documented list of events.
  caveats:
    - What happens inside a sandbox or a database, and what root does on a host, is not recorded.
  customer: Log what your own workloads do.
  checks: [signed-log, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: sign-out-records
  asked_as:
    - Are sign-outs logged?
  short: "Yes"
  answer: >
    Signing in to the console, signing out, failed attempts and actions are recorded with their source
    address.
  caveats:
    - A session that merely expires leaves no record of its end.
  checks: [same-release, passes:complete-logging]
  evidence: [stockade_gateway/console]
  last_verified: 2026-12-30

- id: security-logging
  asked_as:
    - Describe your security logging and SIEM capabilities.
  answer: >
    Sign-ins, failed attempts, denials, break-glass access, and changes to keys, policies and images are
    recorded with the actor, time, address and outcome. Logging is always on, and needs no set-up.
    Customers can search and export their log as JSON Lines or OCSF, or have it pushed to a SIEM by a
    signed webhook.
  caveats:
    - Physical access, and what root does on a host, is not in this log.
  checks: [signed-log, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: log-protection
  asked_as:
    - How are audit logs secured and retained?
  short: "Yes"
  answer: >
    The log is append-only, and is a Merkle tree with signed checkpoints that can be verified offline.
    Security records are kept for a year, metrics for 90 days, and request and egress records for 30 days.
    Customers read and export their own log with a key that has the audit scope.
  caveats:
    - The owner of the database could alter the log; a checkpoint that you keep would expose that.
  customer: Keep signed checkpoints of your log where we cannot reach them.
  checks: [signed-log, default-retention, passes:complete-logging]
  evidence: [stockade_auditd, stockade_evidence]
  last_verified: 2026-12-30

- id: log-access
  asked_as:
    - Who can read the audit logs?
    - Is access to audit logs restricted?
  short: "Yes"
  answer: >
    An organisation's log is read only with one of its keys that has the audit scope. Each request, export
    and evidence pack is recorded with the key that made it.
  caveats:
    - An operator's platform-wide pack holds the period's security records, and that is logged. The owner of
      the database can read the log directly, and that is not.
  customer: Decide who holds the audit scope.
  checks: [same-release, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: immutable-archive
  asked_as:
    - Are audit logs kept in immutable storage?
  short: "Yes"
  answer: >
    The database refuses updates and early deletes of log entries. The log is also archived to object
    storage under a retention lock, which no administrator can lift, and is verified against its signed
    checkpoints.
  caveats:
    - The newest entries are not locked until their segment closes, after an hour by default. The owner of
      the database could alter its copy.
  checks: [object-lock, signed-log, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: log-safeguard-changes
  asked_as:
    - Does turning off the log's protections take two people?
  short: "No"
  answer: >
    The owner of the audit database can drop the triggers that make it append-only, and an operator can
    change where it is archived. The service demands no second person for either. Verifying the log shows
    any change to its entries.
  customer: Keep signed checkpoints of your log where we cannot reach them.
  checks: [same-release]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: log-archive
  asked_as:
    - Are audit logs archived?
  short: "Yes"
  answer: >
    The log is archived continuously, with its signed checkpoints. Customers can also export it whole, and
    keep it for as long as they need.
  checks: [signed-log, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: security-events
  asked_as:
    - Which security events does the service detect?
  short: "Yes"
  answer: >
    The service records failed and denied authentication, denied egress and refused images. It raises
    alerts for unknown machines, changed firewall rules, overrun deadlines, silent hosts and a log that
    has diverged. Controls are evaluated over those records.
  caveats:
    - This is not intrusion detection inside sandboxes or on the hosts.
  customer: Watch your own log and workloads.
  checks: [passes:complete-logging]
  evidence: [stockade_auditd, stockade_gateway/hosts]
  last_verified: 2026-12-30

- id: alerts
  asked_as:
    - Are alerts sent for security events?
  short: "Yes"
  answer: >
    Alerts are raised for unknown machines, changed firewall rules, overrun deadlines, overdue deletions,
    silent hosts, and failures of the log's archive or of a webhook. They are recorded, and delivered by a
    signed webhook that retries.
  caveats:
    - Who receives them, and how fast they respond, is not in the records.
  customer: Add a webhook for your own organisation's alerts.
  checks: [alerts-delivered, passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: status-monitoring
  asked_as:
    - Can the service's health be monitored?
  short: "Yes"
  answer: >
    The service has HTTP health and readiness endpoints, and can export metrics by Prometheus or
    OpenTelemetry. It does not speak SNMP.
  checks: [same-release]
  evidence: [stockade_services]
  last_verified: 2026-12-30

- id: change-control
  asked_as:
    - Do you have a change management process for the service?
    - Are changes to the service reviewed and approved before release?
  short: "Yes"
  answer: >
    Each running version is a commit that passed a change gate on a protected branch that demands review.
    A change to the security boundary must carry a statement of its impact. Each service records its
    commit when it starts, and that is held against the gate's results.
  caveats:
    - This covers the service's code, not changes to the hosts or the network.
  checks: [passes:change-management]
  evidence: [stockade_deploy]
  last_verified: 2026-12-30

- id: emergency-changes
  asked_as:
    - Is there a procedure for emergency changes?
  short: "Yes"
  answer: >
    An emergency change passes the gate with a recorded reason. No ordinary change passes after it until
    it has its ticket and its statement of impact, and a late ticket is reported as an exception.
  caveats:
    - This covers the service's code, not changes to the hosts or the network.
  checks: [passes:change-management]
  evidence: [stockade_deploy]
  last_verified: 2026-12-30

- id: baselines
  asked_as:
    - Do you use approved baseline or golden images?
  short: "Yes"
  answer: >
    Sandboxes start only from signed, unchangeable generations of an image that have been approved, and
    the service runs only recorded commits that passed its change gate. Only an administrator or an
    operator can approve or withdraw an image.
  caveats:
    - The hosts' operating systems are not covered.
  customer: Approve, retire and revoke your own images.
  checks: [passes:approved-images, passes:change-management]
  evidence: [stockade_gateway/templates, stockade_deploy]
  last_verified: 2026-12-30

- id: rollback
  asked_as:
    - Can changes be rolled back?
  short: "Yes"
  answer: >
    An image or a hosted app is rolled back to its previous version with one command. A new image that
    does not start is never put into use.
  caveats:
    - An upgrade of the service itself is undone by restoring a backup, since its migrations do not run
      backwards.
  customer: Roll back your own images and apps.
  checks: [same-release, passes:restore-test]
  evidence: [stockade_gateway/templates]
  last_verified: 2026-12-30

- id: upgrades
  asked_as:
    - Can the service be updated without the customer's involvement?
  short: "Yes"
  answer: >
    The operator upgrades the service, and that needs nothing from customers. Their images, policies,
    snapshots and volumes carry over from one release to the next.
  checks: [same-release]
  evidence: [stockade_deploy]
  last_verified: 2026-12-30

- id: image-patching
  asked_as:
    - How are vulnerabilities in images remediated?
  short: "Yes"
  answer: >
    Sandbox images are scanned against the OSV advisories when built and on a schedule, including the
    system, Python and npm packages that they record. Images that are set to rebuild do so on a schedule,
    and at once for a critical finding that has a fix.
  caveats:
    - This covers sandbox images, not the hosts or the service's own code.
  customer: Rebuild your own images, or turn on their automatic rebuild.
  checks: [passes:image-freshness]
  evidence: [stockade_gateway/templates]
  last_verified: 2026-12-30

- id: vulnerability-priorities
  asked_as:
    - How are vulnerabilities prioritised and tracked?
  short: "Yes"
  answer: >
    Each finding in a sandbox image is rated by its advisory's CVSS severity, which sets its deadline. An
    overdue finding that nobody accepted fails a control. The evidence pack for any period gives each
    image's findings by severity.
  caveats:
    - This covers sandbox images, not the hosts or the service's own code.
  customer: Fix or accept the findings in your own images.
  checks: [passes:image-freshness]
  evidence: [stockade_gateway/templates]
  last_verified: 2026-12-30

- id: restore-tests
  asked_as:
    - Are restores from backup tested?
  short: "Yes"
  answer: >
    A backup of the service's databases and keys is restored and checked on a schedule, and the result is
    recorded. Managed databases have restore tests of their own, and can be restored to a point in time.
  caveats:
    - Snapshots and volumes are not in these backups. They rely on the object store.
  customer: Keep your own copies of files that you cannot lose.
  checks: [passes:restore-test]
  evidence: [stockade_deploy, stockade_gateway/databases]
  last_verified: 2026-12-30

- id: backup-encryption
  asked_as:
    - Are the service's own backups encrypted?
  short: "Yes"
  answer: >
    The service's backups are sealed under a key of their own, and managed databases' backups with
    AES-256-GCM under each database's key.
  caveats:
    - Copies made outside the service, such as a provider's disk snapshots, are not covered.
  checks: [sealed-storage, passes:restore-test]
  evidence: [stockade_deploy, stockade_gateway/databases]
  last_verified: 2026-12-30

- id: single-tenancy
  asked_as:
    - Do you offer a fully single-tenant environment?
  short: "No"
  answer: >
    An organisation can be given dedicated hosts, but the control plane and the object store stay shared.
    Customers are separated logically: each request is checked against the resource's owner, each sandbox
    has its own kernel, disk and network, and stored content is encrypted under each organisation's own
    key.
  checks: [hardware-virtualisation, sealed-storage, passes:isolation]
  evidence: [stockade_gateway/hosts]
  last_verified: 2026-12-30

- id: regions
  asked_as:
    - Can workloads be kept to a region?
  short: "Yes"
  answer: An organisation can be tied to a region, and its sandboxes then start only on hosts there.
  caveats:
    - The object store, the database and the log are each in one place for all regions.
  checks: [same-release]
  evidence: [stockade_gateway/hosts]
  last_verified: 2026-12-30

- id: asset-inventory
  asked_as:
    - Do you keep an inventory of the service's assets?
  short: "Yes"
  answer: >
    The evidence pack lists the hosts, services, images, snapshots, volumes, apps and databases of any
    period, from the log.
  caveats:
    - This covers the service, not the company's other systems.
  checks: [passes:complete-logging]
  evidence: [stockade_auditd]
  last_verified: 2026-12-30

- id: hardening
  asked_as:
    - Is the hypervisor hardened?
  short: "Yes"
  answer: >
    Each hypervisor process has a user of its own, no capabilities, a system-call filter, its own network
    namespace, and limits on CPU and memory.
  caveats:
    - The hardening of the hosts' operating systems is not in the records.
  checks: [hardware-virtualisation, passes:isolation]
  evidence: [stockade_hostd/vmm]
  last_verified: 2026-12-30

- id: quotas
  asked_as:
    - Are customers' resources limited?
  short: "Yes"
  answer: >
    Each organisation has limits on its sandboxes and its rate of requests, and each sandbox on CPU,
    memory and network. A full host refuses new work, and hosts report their capacity.
  checks: [same-release]
  evidence: [stockade_gateway/hosts]
  last_verified: 2026-12-30

- id: source-addresses
  asked_as:
    - Does the service record IP addresses?
  short: "Yes"
  answer: >
    Callers' IP addresses are in the audit records, and requests are recorded with their user agent. The
    console sets a session cookie, and loads nothing from third parties.
  checks: [same-release]
  evidence: [stockade_auditd, stockade_gateway/console]
  last_verified: 2026-12-30

- id: location-and-biometrics
  asked_as:
    - Does the service collect GPS or biometric data?
  short: "No"
  answer: >
    The service asks for no location or GPS data, and captures or creates no genetic, biometric or
    behavioural identifier.
  caveats:
    - What customers' own workloads process is their choice.
  checks: [same-release]
  evidence: [stockade_gateway]
  last_verified: 2026-12-30

- id: mobile-app
  asked_as:
    - Does the service have a mobile app?
  short: "No"
  answer: The service has no mobile app.
  checks: [same-release]
  evidence: [stockade]
  last_verified: 2026-12-30

- id: no-models
  asked_as:
    - Does the service itself apply AI models to customer data?
  short: "No"
  answer: >
    The service contains no AI model, and neither sends customers' data to one nor trains one on it.
  caveats:
    - Customers can run models or agents of their own in their sandboxes.
  checks: [same-release]
  evidence: [stockade_gateway]
  last_verified: 2026-12-30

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
